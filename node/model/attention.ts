import type { AttentionWeights } from "../../shared/model/parts/attention.js";
import type { Value } from "./graph.js";
import type { AttentionKernel } from "./kernels.js";
import type { Branch } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

/** The device's attention, and the layer whose KV it is to use. */
export interface LayerAttention {
  readonly kernel: AttentionKernel;
  readonly layer: number;
}

export function attention(
  w: UnitWeights,
  { qkv, qNorm, kNorm, out }: AttentionWeights,
  { kernel, layer }: LayerAttention,
  { input, shrink, wide }: Branch,
): Value {
  const norms =
    qNorm && kNorm
      ? { epsilon: qNorm.spec.epsilon, queryGain: w.vector(qNorm.gain), keyGain: w.vector(kNorm.gain) }
      : undefined;
  const attended = kernel.attend(layer, { qkv: w.linear(qkv, input(shrink), shrink), shrink, norms });
  return wide ? w.wideLinear(out, w.kernels.widen(attended)) : w.linear(out, attended, shrink);
}
