import type { AttentionWeights } from "../../shared/model/parts/attention.js";
import type { NormWeights } from "../../shared/model/parts/norm.js";
import type { Graph, Value } from "./graph.js";
import type { AttentionKernel } from "./kernels.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

/** The device's attention, and the layer whose KV it is to use. */
export interface LayerAttention {
  readonly kernel: AttentionKernel;
  readonly layer: number;
}

/** Gives float32. With `wide`, the last product is also kept from overflowing. */
export function attention(
  g: Graph,
  w: UnitWeights,
  { spec, qkv, qNorm, kNorm, out }: AttentionWeights,
  { kernel, layer }: LayerAttention,
  x: Value,
  wide: boolean,
): Value {
  const { narrow, widen } = w.kernels;
  const sameTokens = kernel.tokenAxes.map(() => 0);

  function normEachHead(weights: NormWeights | undefined, heads: Value): Value {
    if (!weights) return heads;
    const byHead = g.reshape(widen(heads), ...sameTokens, -1, spec.headDim);
    return g.reshape(narrow(norm(g, w, weights, byHead)), ...sameTokens, -1);
  }

  const keys = spec.kvHeads * spec.headDim;
  const [q, k, v] = g.split(w.linear(qkv, x), spec.heads * spec.headDim, keys, keys);
  const attended = kernel.attend(layer, normEachHead(qNorm, q), normEachHead(kNorm, k), v);
  return wide ? w.wideLinear(out, widen(attended)) : widen(w.linear(out, attended));
}
