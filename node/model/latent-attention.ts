import type { LatentAttentionWeights } from "../../shared/model/parts/latent-attention.js";
import type { Graph, Value } from "./graph.js";
import { type Layer, stackTokens } from "./layer.js";
import { norm } from "./norm.js";
import type { Branch } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

export function latentAttention(
  g: Graph,
  w: UnitWeights,
  weights: LatentAttentionWeights,
  layer: Layer,
  { input }: Branch,
): Value {
  const { narrow, widen } = w.kernels;
  const { heads, headDim, latentDim, keyDim, valueDim } = weights.spec;
  const ropeDim = headDim - latentDim;
  const byHead = (x: Value, width: number): Value => g.reshape(x, -1, heads, width);
  const byToken = (x: Value, width: number): Value => stackTokens(g, layer, x, heads * width);
  /** [tokens, heads, a] × [heads, a, b]. */
  const eachHeadTimes = (x: Value, matrices: Value): Value =>
    g.transpose(g.op("MatMul", [g.transpose(x, 1, 0, 2), matrices]), 1, 0, 2);

  const [expansion] = w.partsOf(w.slabsOf(weights.expansion)[0]);
  const halves = [g.reshape(expansion, heads, keyDim + valueDim, latentDim), g.ints(keyDim, valueDim)];
  const [ofKeys, ofValues] = g.ops("Split", halves, [true, true], { axis: 1 });

  const projected = w.linear(weights.input, input(1));
  const [first, latent, ropeKey] = g.split(projected, weights.input.matrix.rows - headDim, latentDim, ropeDim);
  const { queries: late } = weights;
  const queries = late ? w.linear(late.expansion, narrow(norm(g, w, late.norm, widen(first)))) : first;
  const [plain, ropeQueries] = g.split(byHead(queries, keyDim + ropeDim), keyDim, ropeDim);
  // The kernels rotate the start of a head.
  const q = byToken(g.concat(ropeQueries, eachHeadTimes(plain, ofKeys)), headDim);
  const kv = g.concat(ropeKey, narrow(norm(g, w, weights.latentNorm, widen(latent))));

  const attended = layer.kernel.attend(layer.number, { qkv: g.concat(q, kv, kv), shrink: 1 });
  const [, mixed] = g.split(byHead(attended, headDim), ropeDim, latentDim);
  return w.linear(weights.out, byToken(eachHeadTimes(mixed, g.transpose(ofValues, 0, 2, 1)), valueDim));
}
