// Reads what `ringlet service` writes with other people's parsers. None of them starts anything.
import { execFileSync, spawnSync } from "node:child_process";
import { expect } from "vitest";
import { scratch } from "./fixtures.js";

const ESCAPES = { a: "\u0007", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

export function need(program, skip) {
  if (spawnSync(program, ["--version"]).status === 0) return;
  if (process.env.CI) throw new Error(`${program} is not installed`);
  skip(`needs ${program}`);
}

/** systemd shows a command with C escapes, and halves each $$ only when it runs it. */
function wordsOf(commandLine) {
  return commandLine.match(/"(?:\\.|[^"\\])*"|[^ ]+/gs).map((word) =>
    word
      .replace(/^"(.*)"$/s, "$1")
      .replace(/\\([0-7]{3}|.)/gs, (_, code) =>
        code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? code),
      )
      .replace(/\$\$?/g, (dollars) => (dollars === "$$" ? "$" : "<a variable>")),
  );
}

/** Fails unless `systemd-analyze verify` has nothing to say about the unit. `dump` is every setting as systemd read it. */
export function readUnit(file, scope = "system") {
  const verify = (level) =>
    spawnSync("systemd-analyze", [`--${scope}`, "verify", file], {
      encoding: "utf8",
      maxBuffer: 2 ** 26,
      env: { ...process.env, XDG_RUNTIME_DIR: scratch(), SYSTEMD_LOG_LEVEL: level },
    });
  const { status, stderr } = verify("info");
  // It also remarks on the machine's own units.
  expect([status, stderr.split("\n").filter((line) => line.includes("ringlet"))]).toEqual([0, []]);
  const dump = verify("debug").stdout;
  return { dump, argv: wordsOf(/Command Line: ([^\n]*)/.exec(dump)[1]) };
}

export function readPlist(file) {
  const script = "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
  return JSON.parse(execFileSync("python3", ["-c", script, file], { encoding: "utf8" }));
}
