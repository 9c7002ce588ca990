import type { NormWeights } from "../../shared/model/parts/norm.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** An RMS norm whose gains are all `gain`. */
export function evenNorm(g: Graph, x: Value, width: number, epsilon: number, gain = 1): Value {
  return g.op("SimplifiedLayerNormalization", [x, g.filled(width, gain)], { axis: -1, epsilon: { float: epsilon } });
}

/** From float32 to float32. Where a model has no such norm, `x` passes unchanged. */
export function norm(g: Graph, w: UnitWeights, weights: NormWeights | undefined, x: Value): Value {
  if (!weights) return x;
  const { spec, gain, bias } = weights;
  const operator = spec.kind === "rms" ? "SimplifiedLayerNormalization" : "LayerNormalization";
  const vectors = (bias ? [gain, bias] : [gain]).map((weight) => w.vector(weight));
  return g.op(operator, [x, ...vectors], { axis: -1, epsilon: { float: spec.epsilon } });
}
