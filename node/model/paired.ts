// A dense MLP and experts side by side, as in Gemma 4. The experts are run singly, so only on the CPU, in float32.
import type { PairedWeights } from "../../shared/model/parts/paired.js";
import { dense } from "./dense.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import { singleExperts } from "./single-experts.js";
import type { UnitWeights } from "./unit-weights.js";

export function paired(g: Graph, w: UnitWeights, weights: PairedWeights, x: Value): Value {
  const { norms, experts } = weights;
  const { router, spec } = experts;
  const ofDense = dense(g, w, weights.dense, { input: () => norm(g, w, norms.beforeDense, x), shrink: 1, wide: true });

  const logits = w.floatProduct(router.matrix, norm(g, w, norms.beforeRouter, x), router.matrix.columns ** -0.5);
  const [best, chosen] = g.top(g.reshape(logits, -1, spec.count), spec.active);
  const shares = g.mul(g.op("Softmax", [best], { axis: -1 }), g.op("Gather", [w.vector(weights.expertScales), chosen]));
  const ofExperts = singleExperts(g, w, experts, norm(g, w, norms.beforeExperts, x), chosen, shares);
  return g.add(norm(g, w, norms.afterDense, ofDense), norm(g, w, norms.afterExperts, ofExperts));
}
