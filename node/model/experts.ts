import type { ExpertsWeights } from "../../shared/model/parts/experts.js";
import { ABSENT, type Graph, type Value } from "./graph.js";
import { bitsOf, type UnitWeights } from "./unit-weights.js";

/** silu(gate) × up, from gate and up rows that alternate. */
const SWIGLU = {
  activation_type: "swiglu",
  swiglu_fusion: 1,
  activation_alpha: { float: 1 },
  activation_beta: { float: 0 },
};

/** For each token, the `active` experts with the highest logits, weighted by the softmax of those logits. */
function mix(g: Graph, w: UnitWeights, { spec, up, down }: ExpertsWeights, x: Value, logits: Value): Value {
  const [[upSlab], [downSlab]] = [w.slabsOf(up), w.slabsOf(down)];
  const inputs = [x, g.reshape(logits, -1, spec.count), ...w.partsOf(upSlab), ABSENT, ...w.partsOf(downSlab)];
  const options = { ...SWIGLU, k: spec.active, normalize_routing_weights: 1 };
  if (upSlab.format === "float") return g.op("ms.MoE", inputs, options);
  return g.op("ms.QMoE", inputs, {
    ...options,
    expert_weight_bits: bitsOf(upSlab),
    block_size: upSlab.block,
    // The cache holds the weights row by row, and not in a kernel's own layout.
    weights_prepacked: 0,
    ...w.kernels.quantisedExpertsAttributes,
  });
}

/** The weighted sum of each token's experts, in float32. */
export function experts(g: Graph, w: UnitWeights, weights: ExpertsWeights, x: Value): Value {
  const { widen } = w.kernels;
  const logits = w.linear(weights.router, x);
  const mixed = widen(mix(g, w, weights, x, logits));
  if (weights.spec.normalised) return mixed;
  // Not every device's kernel can leave the weights unnormalised, so their sum is put back here.
  const shares = g.op("Softmax", [widen(logits)], { axis: -1 });
  const [chosen] = g.ops("TopK", [shares, g.ints(weights.spec.active)], [true, true]);
  return g.mul(mixed, g.op("ReduceSum", [chosen, g.ints(-1)]));
}
