import type { Example } from "../../shared/training/examples.js";

/** Fewer tokens would spend their time reading the weights, and more would leave too few to fill a pipeline. */
export const MICRO_BATCH_TOKENS = 256;

/** Short examples go together, and a long one alone. The ring's size is ignored, so any ring sums in the same order. */
export function microBatchesOf(examples: readonly Example[]): Example[][] {
  const packs: Example[][] = [];
  let room = 0;
  for (const example of examples) {
    if (example.tokens.length > room) {
      packs.push([]);
      room = MICRO_BATCH_TOKENS;
    }
    packs[packs.length - 1].push(example);
    room -= example.tokens.length;
  }
  return packs;
}
