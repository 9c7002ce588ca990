import type { NormWeights } from "../../shared/model/parts/norm.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

export function rmsNorm(g: Graph, x: Value, gain: Value, epsilon: number): Value {
  return g.op("SimplifiedLayerNormalization", [x, gain], { axis: -1, epsilon: { float: epsilon } });
}

/** An RMS norm whose gains are all `gain`. */
export function evenNorm(g: Graph, x: Value, width: number, epsilon: number, gain = 1): Value {
  return rmsNorm(g, x, g.filled(width, gain), epsilon);
}

/** From float32 to float32. Where a model has no such norm, `x` passes unchanged. */
export function norm(g: Graph, w: UnitWeights, weights: NormWeights | undefined, x: Value): Value {
  if (!weights) return x;
  const { spec, gain, bias } = weights;
  const operator = spec.kind === "rms" ? "SimplifiedLayerNormalization" : "LayerNormalization";
  const vectors = (bias ? [gain, bias] : [gain]).map((weight) => w.vector(weight));
  return g.op(operator, [x, ...vectors], { axis: -1, epsilon: { float: spec.epsilon } });
}
