import type { HeadWeights } from "../../shared/model/parts/head.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

/** Rounding a row by its peak can lose a NaN, and give logits that look sound. A row that is all NaN keeps it. */
function spreadNaN(g: Graph, rows: Value): Value {
  return g.withGradient(g.add(rows, g.mul(g.sum(rows), g.float(0))), [rows], (gradient) => [gradient]);
}

/** Logits in float32, for the tokens that the input "logit_rows" lists. */
export function head(g: Graph, w: UnitWeights, weights: HeadWeights, x: Value): Value {
  const { narrow, widen } = w.kernels;
  const tokens = g.reshape(x, -1, weights.projection.matrix.columns);
  const rows = g.op("Gather", [tokens, g.input("logit_rows", "int32", ["rows"])]);
  const normed = norm(g, w, weights.norm, rows);
  const [{ rotated }] = w.slabsOf(weights.projection.matrix);
  const { divisor = 1, cap } = weights.spec;
  const product = widen(w.linear(weights.projection, narrow(rotated ? spreadNaN(g, normed) : normed)));
  const logits = divisor === 1 ? product : g.op("Div", [product, g.float(divisor)]);
  return cap ? g.mul(g.op("Tanh", [g.op("Div", [logits, g.float(cap)])]), g.float(cap)) : logits;
}
