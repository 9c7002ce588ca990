// The prefix cache and drafts, on real processes: they save work and change no answer.
import { beforeAll, expect, it } from "vitest";
import { referenceOf, tiny } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const { prompt, greedy, greedyText } = referenceOf("llama");
const body = { temperature: 0, max_tokens: 40, ignore_eos: true };
let api;

beforeAll(async () => {
  api = await serve(tiny("llama"), ["--nodes", 2, "--quant", "none"]);
});

it("reuses whole pages of an earlier prompt and reply, and reports them", async () => {
  const ask = async (ids) => {
    const { choices, usage } = await api.complete({ ...body, prompt: ids });
    return [usage.prompt_tokens_details.cached_tokens, choices[0].text === greedyText];
  };
  expect(await ask(prompt)).toEqual([0, true]);
  expect(await ask(prompt)).toEqual([32, true]);
  expect((await ask([...prompt, ...greedy, 9]))[0]).toBe(80);
  expect((await ask(prompt.with(20, 9)))[0]).toBe(16);
  expect((await ask(prompt.with(0, 9)))[0]).toBe(0);
});

it("gives the same text with drafts as without, greedy or sampled", async () => {
  const plain = await serve(tiny("llama"), ["--nodes", 2, "--quant", "none", "--no-drafts"]);
  // Two favoured tokens make a text that repeats itself often, but not always.
  const repetitive = { prompt, max_tokens: 300, ignore_eos: true, logit_bias: { 400: 9, 401: 7 } };
  for (const extra of [
    { temperature: 0 },
    { seed: 1 },
    { seed: 2, frequency_penalty: 0.01, repetition_penalty: 1.02, min_tokens: 20 },
  ]) {
    expect(await api.text({ ...repetitive, ...extra })).toBe(await plain.text({ ...repetitive, ...extra }));
  }
  const { totals, load } = await api.topology();
  expect(totals.accepted_draft_tokens).toBeGreaterThan(200);
  expect(totals.drafted_tokens).toBeGreaterThan(totals.accepted_draft_tokens);
  expect([load.used_pages, (await plain.topology()).totals.drafted_tokens]).toEqual([0, 0]);
});
