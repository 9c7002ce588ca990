// `ringlet service`. Every file goes to a scratch folder, and the only systemctl in reach is a stand-in.
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import { describe, expect, it } from "vitest";
import { generateSecret } from "../../shared/wire/secret.js";
import { copyOfTiny, scratch } from "../support/fixtures.js";
import { CLI, failure, Ringlet, run } from "../support/processes.js";
import { need, readPlist, readUnit } from "../support/service.js";

const SECRET = generateSecret();
const JOIN = ["node", "--join", "127.0.0.1:7070"];

/** A user's account, on a machine whose only programs are those given to `standIn`. */
function account(variables = {}, cwd = realpathSync(scratch())) {
  const [home, bin] = [scratch(), scratch()];
  const log = join(bin, "log");
  const inherited = Object.keys(process.env).filter((name) => /^(HF|XDG)_|_PROXY$/i.test(name));
  const env = {
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    HOME: home,
    PATH: bin,
    ...variables,
  };
  return {
    home,
    cwd,
    service: (...args) => run(["service", ...args], { env, cwd }),
    refusal: (...args) => failure(["service", ...args], { env, cwd }),
    standIn: (name, status = 0) =>
      writeFileSync(join(bin, name), `#!/bin/sh\necho "${name} $*" >> '${log}'\nexit ${status}\n`, { mode: 0o755 }),
    calls: () => readFileSync(log, "utf8").trim().split("\n"),
  };
}

describe.skipIf(process.platform === "win32")("ringlet service", () => {
  it("writes a unit that systemd accepts, and whose command serves from any folder with the key", async ({ skip }) => {
    need("systemd-analyze", skip);
    const cwd = realpathSync(dirname(copyOfTiny("llama")));
    const { home, service } = account({ RINGLET_QUANT: "none", RINGLET_CACHE_DIR: "my cache" }, cwd);
    const dir = scratch();
    const key = `50% "of" $HOME's #1`;
    const flags = [
      "--port=0",
      "--served-name",
      "100% $mine",
      "--api-key",
      key,
      "--drain-timeout",
      100,
      "--pin",
      "llama",
    ];
    const { code, output } = await service(
      "install",
      "--dir",
      dir,
      "--scope",
      "system",
      "--",
      "serve",
      "llama",
      ...flags,
    );
    const [unit, secrets] = ["service", "env"].map((extension) => join(dir, `ringlet-serve.${extension}`));
    expect([code, readdirSync(home), statSync(secrets).mode & 0o777]).toEqual([0, [], 0o600]);
    expect(output).toMatch(/install -m 644 \S+ \/etc\/systemd\/system\/ringlet-serve.service\n.*enable ringlet-serve/s);

    const { argv, dump } = readUnit(unit);
    for (const setting of ["Restart: on-failure", "After: network-online.target", "TimeoutStopSec: 1min 55s"])
      expect(dump).toContain(setting);
    expect(readFileSync(unit, "utf8")).toMatch(/^WantedBy=multi-user.target$/m);
    expect(argv.slice(0, 5)).toEqual([process.execPath, `--env-file=${secrets}`, CLI, "serve", join(cwd, "llama")]);
    expect(argv.slice(-2)).toEqual(["--state-dir", join(home, ".local/share/ringlet/ringlet-serve")]);

    const env = Object.fromEntries([...dump.matchAll(/Environment: (\w+)=(.*)/g)].map(([, ...pair]) => pair));
    const started = new Ringlet(argv.slice(2), { cli: argv[1], env, cwd: scratch() });
    const [, url] = await started.printed(/Ready at (\S+)/);
    const models = (headers) => fetch(`${url}/models`, { headers });
    expect((await models({})).status).toBe(401);
    const { data } = await (await models({ authorization: `Bearer ${key}` })).json();
    expect([data, existsSync(join(cwd, "my cache/v1"))]).toMatchObject([
      [{ id: "100% $mine", quant: "none", pinned: true }],
      true,
    ]);
    expect(await started.stop("SIGTERM")).toBe(0);
  });

  it("writes a daemon for launchd, which runs as this user from boot", async ({ skip }) => {
    need("python3", skip);
    const { service, cwd } = account();
    writeFileSync(join(cwd, "ring.key"), SECRET);
    const flags = ["--format", "launchd", "--name", "mine", "--dir", "units"];
    const { output } = await service("install", ...flags, "--", ...JOIN, "--secret-file", "ring.key", "--name=-<a>");
    expect(readdirSync(join(cwd, "units"))).toEqual(["mine.plist"]);
    expect(readPlist(join(cwd, "units/mine.plist"))).toMatchObject({
      Label: "mine",
      UserName: userInfo().username,
      ProgramArguments: [process.execPath, CLI, ...JOIN, "--secret-file", join(cwd, "ring.key"), "--name=-<a>"],
      RunAtLoad: true,
      KeepAlive: { SuccessfulExit: false },
      ExitTimeOut: 45,
    });
    expect(output).toContain("launchctl bootstrap system /Library/LaunchDaemons/mine.plist\n");
  });

  it.for(["systemd", "launchd"])("keeps every secret out of a %s unit, and carries the rest over", async (format) => {
    const { service, cwd } = account({
      RINGLET_SECRET: SECRET,
      RINGLET_API_KEY: "overridden-sesame",
      RINGLET_CONTEXT: "333",
      RINGLET_CACHE_DIR: "cache",
      RINGLET_STATE_DIR: "state",
      HF_TOKEN: "hf_sesame",
      HF_HOME: "hf",
      HF_ENDPOINT: "http://me:sesame@127.0.0.1:9",
      https_proxy: "me:sesame@127.0.0.1:9",
    });
    const dir = scratch();
    const args = ["--format", format, "--dir", dir, "--", "gateway", "acme/tiny", "--api-key=key-sesame"];
    const printed = await service("print", ...args);
    expect(readdirSync(dir)).toEqual([]);
    const installed = await service("install", ...args);
    const [secrets, unit] = readdirSync(dir).map((name) => readFileSync(join(dir, name), "utf8"));
    expect(printed.output).toContain(unit);
    expect(printed.output + installed.output).not.toMatch(new RegExp(`sesame|${SECRET}|--state-dir`));
    for (const carried of ["333", join(cwd, "hf"), join(cwd, "state"), "acme/tiny"]) expect(unit).toContain(carried);
    expect(secrets.trim().split("\n").sort()).toEqual([
      "HF_ENDPOINT='http://me:sesame@127.0.0.1:9'",
      "HF_TOKEN='hf_sesame'",
      "RINGLET_API_KEY='key-sesame'",
      `RINGLET_SECRET='${SECRET}'`,
      "https_proxy='me:sesame@127.0.0.1:9'",
    ]);
  });

  it("starts a user's service so that it outlives their login, and removes it again", async ({ skip }) => {
    const { home, service, refusal, standIn, calls } = account();
    const flags = ["--format", "systemd", "--scope", "user", "--"];
    const unit = join(home, ".config/systemd/user/ringlet-node.service");
    standIn("loginctl");
    expect(await refusal("install", ...flags, ...JOIN)).toMatch(/no systemctl.*left to run: systemctl --user daemon-/);
    standIn("systemctl");
    expect((await service("install", ...flags, ...JOIN, "--secret", SECRET)).output).toContain("Started ringlet-node");
    const [, secrets] = /--env-file=([^\s"]+)/.exec(readFileSync(unit, "utf8"));
    const copy = join(scratch(), "ringlet-node.service");
    writeFileSync(copy, readFileSync(unit));

    standIn("systemctl", 1);
    expect(await refusal("uninstall", ...flags, "node")).toMatch(/systemctl failed \(status 1\)/);
    expect([unit, secrets].map(existsSync)).toEqual([true, true]);
    standIn("systemctl");
    expect((await service("uninstall", ...flags, "node")).code).toBe(0);
    expect([unit, secrets].map(existsSync)).toEqual([false, false]);
    expect(calls().slice(1, -1)).toEqual([
      `loginctl enable-linger ${userInfo().username}`,
      "systemctl --user daemon-reload",
      "systemctl --user enable ringlet-node.service",
      "systemctl --user restart ringlet-node.service",
      "systemctl --user disable --now ringlet-node.service",
    ]);
    need("systemd-analyze", skip);
    expect(readUnit(copy, "user").dump).toContain("Restart: on-failure");
  });

  it.for([
    [["gateway", "--prot", 1], /unknown option '--prot'.*--port/],
    [["gateway", "--secret", "short"], /secret is too short/],
    [["gateway", "--config", "missing.yaml"], /missing.yaml/],
    [["gateway", "--host", "0.0.0.0"], /without a secret/],
    [["serve", "./nowhere"], /there is no folder .*nowhere/],
    [["node"], /give --join/],
    [["chat"], /runs gateway, node or serve/],
  ])("writes nothing for %j", async ([args, message]) => {
    const dir = scratch();
    expect(await account().refusal("install", "--dir", dir, "--", ...args)).toMatch(message);
    expect(readdirSync(dir)).toEqual([]);
  });

  it("leaves a unit alone that someone else wrote", async () => {
    const { refusal, cwd } = account();
    mkdirSync(join(cwd, "units"));
    writeFileSync(join(cwd, "units/theirs.service"), "[Service]\n");
    const flags = ["--format", "systemd", "--dir", "units", "--name", "theirs"];
    for (const action of ["install", "uninstall"])
      expect(await refusal(action, ...flags, "--", ...JOIN)).toMatch(/theirs.service was not written by Ringlet/);
    expect(readFileSync(join(cwd, "units/theirs.service"), "utf8")).toBe("[Service]\n");
  });
});
