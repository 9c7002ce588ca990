// How a node's KV pool holds keys and values.
import { LEAST_ROTATION, rotationFor } from "./integer-levels.js";
import type { Storage } from "./layout.js";
import { type Attention, kernelNormsHeads } from "./parts/attention.js";
import { attentionsIn } from "./parts/block.js";
import type { LatentAttention } from "./parts/latent-attention.js";
import { fractionOf } from "./portion.js";
import type { ModelSpec } from "./spec.js";

export type KvType = "float32" | "float16" | "int8";

/** With fewer values than this in a token's keys, rounding them takes longer than reading them saves. */
const WIDE_KEYS = 512;

function suitsBytes(mixer: Attention | LatentAttention): boolean {
  // A latent takes no more as floats. Only the kernel can share a norm's large gains between Q and K.
  if (mixer.kind === "latent" || !kernelNormsHeads(mixer)) return false;
  const { kvHeads, headDim, qkvBias, rope } = mixer;
  // A slice has the KV of its whole model, and so its share of that memory.
  if ((kvHeads * headDim) / fractionOf(mixer.portion) < WIDE_KEYS || rotationFor(headDim) < LEAST_ROTATION)
    return false;
  // Before rope, a bias can make one channel hundreds of times the others in both Q and K, which bytes cannot hold.
  return !(qkvBias && rope);
}

export function kvTypeOf(spec: ModelSpec, { quant, kernels, kvType = "auto" }: Storage): KvType {
  if (kernels === "gpu") return "float16";
  if (kvType !== "auto") return kvType;
  if (quant === "none") return "float32";
  return !spec.purpose && attentionsIn(spec.blocks).every(suitsBytes) ? "int8" : "float16";
}

/**
 * What one token leaves in one layer's pool. At 8 bits, each head's key and value have a float32 scale. A latent is
 * both key and value, and a CPU's pool of floats holds it once.
 */
export function kvBytesOf(mixer: Attention | LatentAttention, type: KvType, kernels: Storage["kernels"]): number {
  const { kind, kvHeads, headDim } = mixer;
  const rowBytes = { float32: 4 * headDim, float16: 2 * headDim, int8: headDim + 4 };
  const copies = kind === "latent" && kernels === "cpu" && type !== "int8" ? 1 : 2;
  return copies * kvHeads * rowBytes[type];
}
