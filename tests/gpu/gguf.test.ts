// GGUF files' own numbers on a GPU, against transformers on the dequantised weights.
import { expect, it } from "vitest";
import { FULL, logitsOf, maxDifference, referenceOf, tiny } from "../support/fixtures.js";
import { KEPT, NEWER_GGUFS } from "../support/gguf.js";
import { needsGpu } from "../support/gpu.js";
import { loadShards } from "../support/shards.js";

const GPU = await needsGpu();

// A GPU cannot run its GELU experts.
const NEWER = NEWER_GGUFS.filter((name) => name !== "gguf_gemma4_moe");

// The first has blocks of 16 and 32, at 4 and 8 bits, with offsets and without.
it.each(FULL ? [...KEPT, ...NEWER] : ["gguf_llama", "gguf_qwen3_moe"])(
  "gives the logits of %s to float16's precision",
  async (name) => {
    const shards = await loadShards(tiny(name), { quant: "auto", device: GPU });
    const { prompt } = referenceOf(name);
    for (const [position, end] of [
      [0, 44],
      [44, 45],
    ]) {
      const logits = await shards.logits(prompt.slice(position, end), position, [1, 2, 3]);
      expect(maxDifference(logits, logitsOf(name)[end - 1])).toBeLessThan(NEWER.includes(name) ? 0.1 : 0.05);
    }
    await shards.close();
  },
);
