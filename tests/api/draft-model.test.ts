// --draft on real processes. When drafting pays is tested on a simulated clock, in ring/drafting.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { copyOfTiny, readJson, referenceOf, tiny } from "../support/fixtures.js";
import { failure, run, serve, stopAll } from "../support/processes.js";

const { prompt } = referenceOf("llama");
const SAMPLINGS = [
  { temperature: 0 },
  { temperature: 1, seed: 1 },
  { temperature: 0.8, top_p: 0.9, seed: 2, frequency_penalty: 0.5, repetition_penalty: 1.1, logit_bias: { 7: 2 } },
  // The draft model reads only the end of this one.
  { temperature: 1, seed: 3, prompt: Array.from({ length: 300 }, (_, at) => 5 + ((at * at) % 400)) },
];
let api;

beforeAll(async () => {
  // The same weights at 8 bits guess well, but not always.
  api = await serve(tiny("llama"), [
    copyOfTiny("llama"),
    "--served-name",
    "drafted",
    "--quant",
    "none",
    "--nodes",
    2,
    "--draft",
    tiny("llama"),
  ]);
});
afterAll(stopAll);

it("gives the same greedy and seeded texts as without a draft model", async () => {
  const [, { id: plain }] = (await (await fetch(`${api.url}/v1/models`)).json()).data;
  for (const sampling of [SAMPLINGS[1], ...SAMPLINGS]) {
    const body = { prompt: prompt.slice(0, 8), max_tokens: 100, ignore_eos: true, ...sampling };
    expect(await api.text({ ...body, model: "drafted" })).toBe(await api.text({ ...body, model: plain }));
  }
  const draft = (await api.topology()).rings.find(({ drafts_for }) => drafts_for === "drafted");
  expect(draft.load).toMatchObject({ running: 0, used_pages: 0 });
});

it("shows where the draft model is, and does not list it as a model", async () => {
  expect(api.process.output).toMatch(/llama drafts for drafted, on \S+\n/);
  expect((await run(["status", "--url", api.url])).output).toMatch(/drafted \(draft\): ready\n.*\n.* 0-3 /);
  expect((await (await fetch(`${api.url}/v1/models`)).json()).data).toHaveLength(2);
});

function withSwappedTokens() {
  const folder = copyOfTiny("llama");
  const tokenizer = readJson(join(folder, "tokenizer.json"));
  const { vocab } = tokenizer.model;
  [vocab.a, vocab.b] = [vocab.b, vocab.a];
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(tokenizer));
  return folder;
}

it.each([
  ["another tokenizer", withSwappedTokens, /their tokenizers differ, as token \d+ is "b" in the draft model and "a"/],
  ["recurrent layers", () => tiny("qwen3_5"), /recurrent layers cannot take a wrong guess back/],
])("refuses a draft model with %s, and goes on serving", async (_, draftOf, reason) => {
  expect(await failure(["load", tiny("llama"), "--name", "other", "--draft", draftOf(), "--url", api.url])).toMatch(
    reason,
  );
  expect(await api.text({ prompt, max_tokens: 2 })).toBeTypeOf("string");
});

it("frees the draft model with its target", async () => {
  await run(["unload", "drafted", "--url", api.url]);
  expect((await api.topology()).rings.map(({ drafts_for }) => drafts_for)).toEqual([undefined]);
});
