import { type AttentionWeights, kernelNormsHeads, projectedRowsOf } from "../../shared/model/parts/attention.js";
import type { NormWeights } from "../../shared/model/parts/norm.js";
import type { Graph, Value } from "./graph.js";
import type { HeadNorms } from "./kernels.js";
import { type Layer, reshapeTokens } from "./layer.js";
import { evenNorm, norm } from "./norm.js";
import type { Branch } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

function kernelNormsOf(w: UnitWeights, { spec, qNorm, kNorm }: AttentionWeights): HeadNorms | undefined {
  if (!qNorm || !kNorm || !kernelNormsHeads(spec)) return undefined;
  return { epsilon: qNorm.spec.epsilon, queryGain: w.vector(qNorm.gain), keyGain: w.vector(kNorm.gain) };
}

/** From the layer's projection to Q, K and V as the kernel takes them, and any gates. */
function prepare(
  g: Graph,
  w: UnitWeights,
  { spec, qNorm, kNorm }: AttentionWeights,
  layer: Layer,
  projected: Value,
): { qkv: Value; gates?: Value } {
  const { headDim, gated, valueEpsilon, valuesFromKeys, normsSpanHeads, lends, borrows } = spec;
  const normsHere = !kernelNormsHeads(spec);
  if (!(normsHere || gated || valueEpsilon || valuesFromKeys)) return { qkv: projected };
  const { narrow, widen } = w.kernels;
  const byHead = (x: Value, width = headDim): Value => reshapeTokens(g, layer, x, -1, width);
  const flat = (x: Value): Value => reshapeTokens(g, layer, x, -1);

  function normed(x: Value, weights: NormWeights | undefined): Value {
    if (!normsHere) return x;
    return normsSpanHeads ? norm(g, w, weights, x) : flat(norm(g, w, weights, byHead(x)));
  }
  function keysAndValues(k: Value, v = k): Value {
    return g.concat(normed(k, kNorm), valueEpsilon ? flat(evenNorm(g, byHead(v), headDim, valueEpsilon)) : v);
  }

  const [first, k, v] = borrows ? [widen(projected)] : g.split(widen(projected), ...projectedRowsOf(spec));
  const [q, gates] = gated ? g.split(byHead(first, 2 * headDim), headDim, headDim).map(flat) : [first];
  const kv = borrows ? layer.carried.get(borrows) : keysAndValues(k, v);
  if (lends) layer.carried.set(lends, kv);
  return { qkv: narrow(g.concat(normed(q, qNorm), kv)), gates: gates && narrow(g.op("Sigmoid", [gates])) };
}

export function attention(g: Graph, w: UnitWeights, weights: AttentionWeights, layer: Layer, branch: Branch): Value {
  const { input, shrink, wide } = branch;
  const { qkv, gates } = prepare(g, w, weights, layer, w.linear(weights.qkv, input(shrink), shrink));
  const sinks = weights.sinks && w.vector(weights.sinks);
  const attended = layer.kernel.attend(layer.number, { qkv, shrink, norms: kernelNormsOf(w, weights), sinks });
  const gated = gates ? g.mul(attended, gates) : attended;
  return wide ? w.wideLinear(weights.out, w.kernels.widen(gated)) : w.linear(weights.out, gated, shrink);
}
