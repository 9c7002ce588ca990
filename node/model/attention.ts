import type { Attention, AttentionWeights } from "../../shared/model/parts/attention.js";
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

/**
 * A factor for each channel, which Q gains and K loses, so that a large gain in one of their norms is shared with the
 * other and the scores stay the same. Two channels that rope mixes get one factor.
 */
function keyBalance(g: Graph, { headDim, rope }: Attention, queryGain: Value, keyGain: Value): Value {
  const pairs = rope?.frequencies.length ?? 0;
  const partners = Array.from({ length: headDim }, (_, at) => (at < 2 * pairs ? (at + pairs) % (2 * pairs) : at));
  function energy(gain: Value): Value {
    const squares = g.add(g.mul(gain, gain), g.float(1e-12));
    return g.add(squares, g.op("Gather", [squares, g.ints(...partners)]));
  }
  return g.op("Pow", [g.op("Div", [energy(keyGain), energy(queryGain)]), g.float(1 / 4)]);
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

  const balance =
    kernel.roundsKeys && qNorm && kNorm ? keyBalance(g, spec, w.vector(qNorm.gain), w.vector(kNorm.gain)) : undefined;

  function normEachHead(weights: NormWeights | undefined, heads: Value, rebalance: "Mul" | "Div"): Value {
    if (!weights) return heads;
    const byHead = g.reshape(widen(heads), ...sameTokens, -1, spec.headDim);
    const normed = norm(g, w, weights, byHead);
    return g.reshape(narrow(balance ? g.op(rebalance, [normed, balance]) : normed), ...sameTokens, -1);
  }

  const keys = spec.kvHeads * spec.headDim;
  const [q, k, v] = g.split(w.linear(qkv, x), spec.heads * spec.headDim, keys, keys);
  const attended = kernel.attend(layer, normEachHead(qNorm, q, "Mul"), normEachHead(kNorm, k, "Div"), v);
  return wide ? w.wideLinear(out, widen(attended)) : widen(w.linear(out, attended));
}
