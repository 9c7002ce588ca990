import type { NormWeights } from "../../shared/model/parts/norm.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** From float32 to float32. */
export function norm(g: Graph, w: UnitWeights, { spec, gain, bias }: NormWeights, x: Value): Value {
  const operator = spec.kind === "rms" ? "SimplifiedLayerNormalization" : "LayerNormalization";
  const vectors = (bias ? [gain, bias] : [gain]).map((weight) => w.vector(weight));
  return g.op(operator, [x, ...vectors], { axis: -1, epsilon: { float: spec.epsilon } });
}
