import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { credentials } from "@grpc/grpc-js";
import { beforeAll, expect, it } from "vitest";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import { ask } from "../../shared/wire/calls.js";
import { deriveIdentity, generateSecret } from "../../shared/wire/secret.js";
import { referenceOf, scratch, tiny } from "../support/fixtures.js";
import { failure, freePort, gateway, node, run } from "../support/processes.js";

const LOCAL = ["--host", "127.0.0.1"];
const { prompt, greedyText } = referenceOf("qwen2");
let file, secret, api, nodes;

beforeAll(async () => {
  file = join(scratch(), "secret");
  await run(["secret", file]);
  secret = readFileSync(file, "utf8").trim();
  const edited = join(scratch(), "secret.txt");
  writeFileSync(edited, `\uFEFF${secret}\r\n`);
  api = await gateway(tiny("qwen2"), [
    "--quant",
    "none",
    "--min-nodes",
    2,
    "--ring-host",
    "127.0.0.1",
    "--secret",
    secret,
  ]);
  nodes = [
    node(api.ring, "a", [...LOCAL, "--secret-file", edited]),
    node(api.ring, "b", LOCAL, { env: { RINGLET_SECRET: secret } }),
  ];
  await api.ready(2);
});

it("generates a secret once, for its owner alone", async () => {
  expect(secret).toMatch(/^[0-9a-f]{64}$/);
  expect(statSync(file).mode & 0o077).toBe(0);
  await run(["secret", file]);
  expect(readFileSync(file, "utf8").trim()).toBe(secret);
});

it("lets no one onto any ring port without the ring's certificate", async () => {
  const { ca } = await deriveIdentity(secret);
  const own = await deriveIdentity(secret);
  const other = await deriveIdentity(generateSecret());
  const tls = (pair?) =>
    credentials.createSsl(...[ca, ...(pair ? [pair.key, pair.cert] : [])].map((pem) => Buffer.from(pem)));
  async function answers(address, channel) {
    const client = new NodeServiceClient(address, channel, {
      "grpc.ssl_target_name_override": "ringlet",
      "grpc.enable_http_proxy": 0,
    });
    return ask((done) => client.healthCheck({}, done))
      .then(
        () => true,
        () => false,
      )
      .finally(() => client.close());
  }
  for (const address of [api.ring, ...(await api.topology()).nodes.map((node) => node.address)]) {
    const channels = [tls(own), tls(other), tls(), credentials.createInsecure()];
    expect(await Promise.all(channels.map((channel) => answers(address, channel)))).toEqual([
      true,
      false,
      false,
      false,
    ]);
  }
});

it("explains a wrong or missing secret, changes nothing, and logs no secret", async () => {
  const { epoch } = await api.topology();
  const wrong = generateSecret();
  const messages = [
    await failure(["node", "--join", api.ring, ...LOCAL, "--secret", wrong]),
    await failure(["node", "--join", api.ring]),
  ];
  expect(messages[0]).toMatch(/cannot reach the gateway at .*: its secret is different/);
  expect(messages[1]).toMatch(/it requires the ring's secret/);
  const open = await gateway(tiny("qwen2"));
  expect(await failure(["node", "--join", open.ring, ...LOCAL, "--secret", secret])).toMatch(/has no secret/);

  expect(await api.topology()).toMatchObject({ epoch, nodes: { length: 2 } });
  expect(await api.text({ prompt, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
  const typo = await failure(["node", `--secrte=${secret}`]);
  const logs = [api.process.output, ...nodes.map((node) => node.output), ...messages, typo].join();
  for (const hidden of [secret, wrong]) expect(logs).not.toContain(hidden);
});

it("refuses a short secret without repeating it", async () => {
  const message = await failure(["gateway", tiny("qwen2"), "--secret", "hunter2"]);
  expect(message).toMatch(/too short.*ringlet secret/);
  expect(message).not.toContain("hunter2");
});

it.each([
  [["gateway", tiny("qwen2"), "--host", "0.0.0.0"]],
  [["serve", tiny("qwen2"), "--ring-host", "0.0.0.0"]],
  [["node", tiny("qwen2"), "--host", "0.0.0.0"]],
  [["node", "--join", "127.0.0.1:1", "--host", "0.0.0.0"]],
])("refuses a ring port beyond loopback with no secret: %j", async (args) => {
  expect(await failure(args)).toMatch(/without a secret.*--insecure/);
});

it("names both ends and the cure when a node's address does not work", async () => {
  const misled = node(api.ring, "c", [...LOCAL, "--secret", secret, "--advertise", `127.0.0.1:${await freePort()}`]);
  const pattern =
    /the gateway cannot reach node c at 127.0.0.1:\d+: the connection was refused; .*firewall.*--advertise/;
  await Promise.all([misled.printed(pattern), api.process.printed(pattern)]);
  expect((await api.topology()).nodes).toHaveLength(2);
});
