import type { Experts } from "../../shared/model/spec.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** The weighted sum of each token's experts, in float32. */
export function mixOfExperts(g: Graph, w: UnitWeights, { count, active, normalised }: Experts, x: Value): Value {
  const logits = w.linear("router", x);
  const mix = w.widen(w.routed("experts.up", "experts.down", x, g.reshape(logits, -1, count), active));
  if (normalised) return mix;
  // Not every device's kernel can leave the weights unnormalised, so their sum is put back here.
  const shares = g.op("Softmax", [w.widen(logits)], { axis: -1 });
  const [chosen] = g.ops("TopK", [shares, g.ints(active)], [true, true]);
  return g.mul(mix, g.op("ReduceSum", [chosen, g.ints(-1)]));
}
