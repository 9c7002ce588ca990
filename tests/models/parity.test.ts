import { expect, it } from "vitest";
import {
  copyOfTiny,
  editTensor,
  FAMILIES,
  GREEDY,
  logitsOf,
  maxDifference,
  referenceOf,
  tiny,
} from "../support/fixtures.js";
import { paritySuite } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";

// Random weights have no structure for rounding errors to cancel in, so the quantised bounds are wide.
const TOLERANCES = { none: 1e-4, int8: 0.2, int4: 1.6 };

for (const family of FAMILIES) {
  for (const [quant, tolerance] of Object.entries(TOLERANCES)) paritySuite(family, { quant }, tolerance);
}

it.each(["int8", "int4"])("takes no %s scale from a batch-mate", async (quant) => {
  const shards = await loadShards(tiny("qwen3"), { quant });
  const { prompt } = referenceOf("qwen3");
  const own = { position: 0, tokens: prompt.slice(0, 12), targets: prompt.slice(1, 13), pages: [1] };
  const mate = (from) => ({ position: 0, tokens: prompt.slice(from, from + 12), pages: [2] });
  const [first] = await shards.step([own, mate(13)]);
  const [second] = await shards.step([own, mate(30)]);
  expect(first.targetLogprobs).toEqual(second.targetLogprobs);
  await shards.close();
});

it("fails a sequence with non-finite numbers alone, and leaves its pages clean", async () => {
  const folder = copyOfTiny("qwen3");
  const poison = 499;
  // The embedding is bfloat16, 64 wide; 0x7fc0 is NaN.
  editTensor(folder, "model.embed_tokens.weight", (bytes) => bytes.writeUInt16LE(0x7fc0, poison * 128));
  const shards = await loadShards(folder, { cuts: [2] });
  const { prompt, greedy } = referenceOf("qwen3");
  const [bad, good] = await shards.step([
    { position: 0, tokens: prompt.with(5, poison), pages: [1, 2, 3], sampling: GREEDY },
    { position: 0, tokens: prompt, pages: [4, 5, 6], sampling: GREEDY },
  ]);
  expect(bad).toMatchObject({ tokens: [], failure: "layers 0-1 produced numbers that are not finite" });
  expect(good.tokens).toEqual([greedy[0]]);
  expect(maxDifference(await shards.logits(prompt.slice(0, 2), 0, [1]), logitsOf("qwen3")[1])).toBeLessThan(1e-4);
  await shards.close();
});
