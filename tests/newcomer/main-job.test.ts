// What everyone does first, with a real model. CI runs this file on every supported Node.js.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, it } from "vitest";
import { REAL_CACHE, ROOT, SMOLLM2 } from "../support/fixtures.js";
import { Api, Ringlet } from "../support/processes.js";

const messages = [{ role: "user", content: "What is the capital of France?" }];

const PROGRAM = `
import { load } from "ringlet";
const [model, quant, cacheDir, messages] = process.argv.slice(1);
const before = globalThis.Float16Array;
const client = await load(model, { quant, cacheDir, device: "cpu" });
const { text } = await client.query(JSON.parse(messages), { temperature: 0, maxTokens: 12 });
await client.terminate();
console.log(JSON.stringify({ text, globalsKept: globalThis.Float16Array === before }));
`;

describe.each([
  ["int8", []],
  ["int4", ["--quant", "int4"]],
])("at %s", (quant, flags) => {
  it("npm start answers", async () => {
    const start = new Ringlet([...flags, "--port", 0, "--cache-dir", REAL_CACHE], { cli: `${ROOT}/scripts/start.js` });
    const [, url] = await start.printed(/Ready at (http:\S+)\/v1/);
    const api = new Api(url);
    expect(await api.topology()).toMatchObject({ model: SMOLLM2, quant, nodes: [{}, {}] });
    const { choices } = await api.openai.chat.completions.create({ messages, temperature: 0, max_tokens: 12 });
    expect(choices[0].message.content).toContain("Paris");
    expect(await start.stop("SIGTERM")).toBe(0);
  });

  it("the library answers, and leaves its caller's globals alone", async () => {
    const args = ["--input-type=module", "--eval", PROGRAM, SMOLLM2, quant, REAL_CACHE, JSON.stringify(messages)];
    const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: ROOT });
    expect(JSON.parse(stdout)).toEqual({ text: expect.stringContaining("Paris"), globalsKept: true });
  });
});
