import type { Experts, ExpertsWeights } from "../../shared/model/parts/experts.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import { expertsOf } from "../../shared/model/slabs.js";
import { ABSENT, type Graph, type Value } from "./graph.js";
import type { Branch } from "./residual.js";
import { bitsOf, type UnitWeights } from "./unit-weights.js";

/** A router's logit that gives its expert no weight. */
const NOT_CHOSEN = -10_000;

/** Consecutive experts that one operator runs. */
interface Group {
  readonly count: number;
  readonly up: Slab;
  readonly down: Slab;
}

/** Gives a group's output, from the router's logits for its experts. */
type Mix = (group: Group, logits: Value) => Value;

/** One group, unless the experts are more than a buffer holds. */
function groupsOf(w: UnitWeights, { spec, up, down }: ExpertsWeights): Group[] {
  const [[upSlab], [downSlab]] = [w.slabsOf(up), w.slabsOf(down)];
  const most = Math.floor(w.kernels.expertsBytes / (upSlab.parts[0].bytes / spec.count));
  const groups = Math.max(1, Math.ceil(spec.count / most));
  const firstOf = (group: number): number => Math.floor((group * spec.count) / groups);
  return Array.from({ length: groups }, (_, group) => {
    const [first, end] = [firstOf(group), firstOf(group + 1)];
    return { count: end - first, up: expertsOf(upSlab, first, end), down: expertsOf(downSlab, first, end) };
  });
}

/**
 * For each token, the `active` experts with the highest logits, weighted by the softmax of those logits. `x` is divided
 * by `divisor`, and the output by its square.
 */
function mixerOf(g: Graph, w: UnitWeights, { active }: Experts, x: Value, divisor: number): Mix {
  // silu(gate) × up, from gate and up rows that alternate.
  const swiglu = {
    activation_type: "swiglu",
    swiglu_fusion: 1,
    activation_alpha: { float: divisor },
    activation_beta: { float: 0 },
  };
  return ({ count, up, down }, logits) => {
    const [ofUp, ofDown] = [w.partsOf(up), w.partsOf(down)];
    const inputs = [x, g.reshape(logits, -1, count), ...ofUp.slice(0, 2), ABSENT, ...ofDown.slice(0, 2)];
    // Zero points come after the second matrix's bias and the three inputs of a third matrix.
    if (up.held?.shift === "zeros") inputs.push(ABSENT, ABSENT, ABSENT, ABSENT, ofUp[2], ofDown[2]);
    const options = { ...swiglu, k: Math.min(active, count), normalize_routing_weights: 1 };
    if (up.format === "float") return g.op("ms.MoE", inputs, options);
    return g.op("ms.QMoE", inputs, {
      ...options,
      expert_weight_bits: bitsOf(up),
      block_size: up.block,
      // The cache holds the weights row by row, and not in a kernel's own layout.
      weights_prepacked: 0,
      ...w.kernels.quantisedExpertsAttributes,
    });
  };
}

/** Chooses among all the experts, lets each group mix those that it has, and weights the groups by their shares. */
function mixGroups(g: Graph, w: UnitWeights, active: number, groups: Group[], mix: Mix, logits: Value): Value {
  const { narrow, widen } = w.kernels;
  const all = widen(logits);
  const [best, chosen] = g.ops("TopK", [all, g.ints(active)], [true, true]);
  const none = g.add(g.mul(all, g.float(0)), g.float(NOT_CHOSEN));
  const masked = g.op("ScatterElements", [none, chosen, best], { axis: -1 });
  const counts = groups.map(({ count }) => count);
  const shares = g.split(g.op("Softmax", [masked], { axis: -1 }), ...counts);
  return g
    .split(narrow(masked), ...counts)
    .map((own, index) => g.mul(mix(groups[index], own), narrow(g.op("ReduceSum", [shares[index], g.ints(-1)]))))
    .reduce((total, output) => g.add(total, output));
}

/** The weighted sum of each token's experts. */
export function experts(g: Graph, w: UnitWeights, weights: ExpertsWeights, { input, shrink, wide }: Branch): Value {
  const { narrow, widen } = w.kernels;
  const { spec, router } = weights;
  const root = Math.sqrt(shrink);
  const x = input(root);
  const logits = w.floatProduct(router.matrix, x, root);
  const groups = groupsOf(w, weights);
  const mix = mixerOf(g, w, spec, x, root);
  let mixed = groups.length === 1 ? mix(groups[0], logits) : mixGroups(g, w, spec.active, groups, mix, logits);
  if (!spec.normalised) {
    // Not every device's kernel can leave the weights unnormalised, so their sum is put back here.
    const shares = g.op("Softmax", [widen(logits)], { axis: -1 });
    const [chosen] = g.ops("TopK", [shares, g.ints(spec.active)], [true, true]);
    mixed = g.mul(mixed, narrow(g.op("ReduceSum", [chosen, g.ints(-1)])));
  }
  return wide ? widen(mixed) : mixed;
}
