import type { HeadWeights } from "../../shared/model/parts/head.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

/** Logits in float32, for the tokens that the input "logit_rows" lists. */
export function head(g: Graph, w: UnitWeights, weights: HeadWeights, x: Value): Value {
  const { narrow, widen } = w.kernels;
  const tokens = g.reshape(x, -1, weights.projection.matrix.columns);
  const rows = g.op("Gather", [tokens, g.input("logit_rows", "int32", ["rows"])]);
  return widen(w.linear(weights.projection, narrow(norm(g, w, weights.norm, rows))));
}
