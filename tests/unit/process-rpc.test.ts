import { fork } from "node:child_process";
import { once } from "node:events";
import { expect, it, onTestFinished } from "vitest";

it("ends a busy child at its time limit, with no help from its parent", async () => {
  const script = new URL("../../dist/gateway/text/grammar/grammar-worker.js", import.meta.url);
  const child = fork(script, { execArgv: [], serialization: "advanced", stdio: ["ignore", "ignore", "pipe", "ipc"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  const errors = child.stderr.toArray();
  const schema = { enum: ["a".repeat(50)], pattern: "^(a+)+\\1b$" };
  child.send({ method: "compile", args: [JSON.stringify({ answer: { schema }, endTokens: [] })], timeoutMs: 200 });
  expect(await once(child, "exit")).toEqual([1, null]);
  expect((await errors).join("")).toContain("ERR_SCRIPT_EXECUTION_TIMEOUT");
});
