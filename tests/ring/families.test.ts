// The newer families on real processes: one gateway and three nodes serve them all.
import { afterAll, beforeAll, expect, it } from "vitest";
import { copyOfTiny, FULL, NEWER_FAMILIES, readJson, referenceOf, tiny } from "../support/fixtures.js";
import { gateway, node, stopAll } from "../support/processes.js";
import { streamThrough } from "../support/streams.js";

/** Long enough for windows to have a pool of their own. */
const CONTEXT = 2048;
/** The short run has one for each kind of cache, and for what is carried between nodes. */
const MODELS = FULL ? NEWER_FAMILIES : ["qwen3_5_moe", "gpt_oss", "gemma4_e", "deepseek_v3"];
let api, nodes;

function lengthened(family) {
  const { text_config } = readJson(`${tiny(family)}/config.json`);
  const longer = { max_position_embeddings: CONTEXT };
  return copyOfTiny(family, text_config ? { text_config: { ...text_config, ...longer } } : longer);
}

beforeAll(async () => {
  const [first, ...others] = MODELS.map(lengthened);
  api = await gateway(first, [...others, "--quant", "none", "--kv-tokens", CONTEXT, "--min-nodes", 3]);
  nodes = ["a", "b", "c"].map((name) => node(api.ring, name));
  await api.process.printed(/Ready at/);
});
afterAll(stopAll);

it.each(MODELS)("gives transformers' text for %s, cold and from the prefix cache", async (model) => {
  const { prompt, greedy, greedyText } = referenceOf(model);
  const body = { model, prompt, temperature: 0, max_tokens: greedy.length, ignore_eos: true };
  for (const cachedTokens of [0, 32]) {
    const { choices, usage } = await api.complete(body);
    expect([choices[0].text, usage.prompt_tokens_details.cached_tokens]).toEqual([greedyText, cachedTokens]);
  }
});

it("says that drafts are off for a recurrent model", () => {
  expect(api.process.output).toContain("Drafts are off");
});

it("finishes every family's reply unchanged when a node is killed", async () => {
  const bodies = MODELS.map((model) => {
    const { prompt } = referenceOf(model);
    return { model, prompt, seed: 1, temperature: 1, max_tokens: 120, ignore_eos: true };
  });
  const expected = await Promise.all(bodies.map(api.text));
  expect(await streamThrough(api, bodies, () => nodes[1].stop())).toEqual(expected);
});
