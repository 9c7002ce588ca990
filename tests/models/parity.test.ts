import { expect, it } from "vitest";
import {
  copyOfTiny,
  editTensor,
  FAMILIES,
  FULL,
  fixture,
  GREEDY,
  logitsOf,
  maxDifference,
  NEWER_FAMILIES,
  readJson,
  referenceOf,
  tiny,
  VARIANTS,
} from "../support/fixtures.js";
import { EVERY_EXPERT, exactExpertsTest, paritySuite, tailPoolTest } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";

// Random weights have no structure for rounding errors to cancel in, so the quantised bounds are wide.
const TOLERANCES = { none: 1e-4, int8: 0.2, int4: 1.6 };
// Phi-3's rope sharpens its attention, and rounding can send a token to another expert.
const WIDER = {
  phi3: { int8: 0.3, int4: 2.2 },
  mistral: { int4: 1.8 },
  qwen3_moe: { int8: 0.4, int4: 2.5 },
  // It reaches 0.403 with AVX2, and stays under 0.4 with AVX-512.
  qwen3_5_moe: { int8: 0.42 },
};

for (const family of [...FAMILIES, ...VARIANTS]) {
  for (const [quant, tolerance] of Object.entries({ ...TOLERANCES, ...WIDER[family] }))
    paritySuite(family, { quant }, tolerance, VARIANTS.includes(family) ? [[1, 3]] : undefined);
}

for (const family of NEWER_FAMILIES) {
  const { none, int8, int4 } = { ...TOLERANCES, int8: 0.4, int4: 3.2, ...WIDER[family] };
  paritySuite(family, { quant: "none" }, none, FULL ? undefined : [[1, 3]]);
  paritySuite(family, { quant: "int8" }, int8, FULL ? undefined : [[]]);
  if (FULL) paritySuite(family, { quant: "int4" }, int4);
}

for (const family of Object.keys(EVERY_EXPERT)) exactExpertsTest({ quant: "int4" }, 0.3, `of ${family} `, family);
for (const family of ["gemma3_text", "qwen3_5"]) tailPoolTest(family, {}, TOLERANCES.none);

for (const quant of ["int8", "int4"]) exactExpertsTest({ quant }, TOLERANCES.int8);

it.each(readJson(fixture("variants.json")))("gives transformers' logits for $name", async (variant) => {
  const { family, changes, tokens, logits } = variant;
  const removed = Object.entries(changes).map(([field, value]) => [field, value ?? undefined]);
  const shards = await loadShards(copyOfTiny(family, Object.fromEntries(removed)), { contextTokens: tokens });
  const actual = await shards.logits(referenceOf(family).prompt.slice(0, tokens), 0, [1, 2, 3]);
  expect(maxDifference(actual.subarray(0, logits.length), logits)).toBeLessThan(TOLERANCES.none);
  await shards.close();
});

it.each(["qwen3", "qwen3_moe"].flatMap((family) => ["int8", "int4"].map((quant) => [family, quant])))(
  "%s takes no %s scale from a batch-mate",
  async (family, quant) => {
    const shards = await loadShards(tiny(family), { quant });
    const { prompt } = referenceOf(family);
    const own = { position: 0, tokens: prompt.slice(0, 12), targets: prompt.slice(1, 13), pages: [1] };
    const mate = (from) => ({ position: 0, tokens: prompt.slice(from, from + 12), pages: [2] });
    const [first] = await shards.step([own, mate(13)]);
    const [second] = await shards.step([own, mate(30)]);
    // The order in which a token's experts are summed does depend on the batch.
    expect(maxDifference(first.targetLogprobs, second.targetLogprobs)).toBeLessThanOrEqual(
      family === "qwen3" ? 0 : 1e-5,
    );
    await shards.close();
  },
);

it.each(["qwen3", "qwen3_moe"])(
  "%s fails a sequence with non-finite numbers alone, and leaves its pages clean",
  async (family) => {
    const folder = copyOfTiny(family);
    const poison = 499;
    // The embedding is bfloat16, 64 wide; 0x7fc0 is NaN.
    editTensor(folder, "model.embed_tokens.weight", (bytes) => bytes.writeUInt16LE(0x7fc0, poison * 128));
    const shards = await loadShards(folder, { cuts: [2] });
    const { prompt, greedy } = referenceOf(family);
    const [bad, good] = await shards.step([
      { position: 0, tokens: prompt.with(5, poison), pages: [1, 2, 3], sampling: GREEDY },
      { position: 0, tokens: prompt, pages: [4, 5, 6], sampling: GREEDY },
    ]);
    expect(bad).toMatchObject({ tokens: [], failure: "layers 0-1 produced numbers that are not finite" });
    expect(good.tokens).toEqual([greedy[0]]);
    expect(maxDifference(await shards.logits(prompt.slice(0, 2), 0, [1]), logitsOf(family)[1])).toBeLessThan(1e-4);
    await shards.close();
  },
);
