import type { Experts, ExpertsWeights } from "../../shared/model/parts/experts.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import { expertsOf } from "../../shared/model/slabs.js";
import type { Linear } from "../../shared/model/weight-list.js";
import { dense } from "./dense.js";
import { ABSENT, type Attributes, type Graph, type Value } from "./graph.js";
import type { Branch } from "./residual.js";
import { onlyAt, route } from "./routing.js";
import { bitsOf, type UnitWeights } from "./unit-weights.js";

/** Some consecutive experts' share of one stack. */
interface Share {
  readonly slab: Slab;
  readonly bias: Value;
}

/** Consecutive experts that one operator runs. */
interface Group {
  readonly count: number;
  readonly up: Share;
  readonly down: Share;
}

/** Gives a group's output, from the router's logits for its experts. */
type Mix = (group: Group, logits: Value) => Value;

function shareOf(g: Graph, w: UnitWeights, { matrix, bias }: Linear, first: number, end: number): Share {
  const slab = expertsOf(w.slabsOf(matrix)[0], first, end);
  if (!bias) return { slab, bias: ABSENT };
  const own = g.op("Slice", [w.vector(bias), g.ints(slab.firstRow), g.ints(slab.firstRow + slab.rows)]);
  const inTurn = matrix.stack?.interleaved ? g.transpose(g.reshape(own, end - first, 2, -1), 0, 2, 1) : own;
  return { slab, bias: w.kernels.narrow(g.reshape(inTurn, end - first, -1)) };
}

/** One group, unless the experts are more than a buffer holds. */
function groupsOf(g: Graph, w: UnitWeights, { spec, up, down }: ExpertsWeights): Group[] {
  const most = Math.floor(w.kernels.expertsBytes / (w.slabsOf(up.matrix)[0].parts[0].bytes / spec.count));
  const groups = Math.max(1, Math.ceil(spec.count / most));
  const firstOf = (group: number): number => Math.floor((group * spec.count) / groups);
  return Array.from({ length: groups }, (_, group) => {
    const [first, end] = [firstOf(group), firstOf(group + 1)];
    return { count: end - first, up: shareOf(g, w, up, first, end), down: shareOf(g, w, down, first, end) };
  });
}

/** gate × sigmoid(alpha × gate) × (up + beta), from gate and up rows that alternate. */
function activationOf({ clamped }: Experts, divisor: number): Attributes {
  return {
    activation_type: "swiglu",
    swiglu_fusion: 1,
    activation_alpha: { float: clamped?.alpha ?? divisor },
    activation_beta: { float: clamped ? 1 : 0 },
    ...(clamped && { swiglu_limit: { float: clamped.limit } }),
  };
}

/**
 * For each token, the `active` experts with the highest logits, weighted by the softmax of those logits. `x` is divided
 * by `divisor`, and the output by its square.
 */
function mixerOf(g: Graph, w: UnitWeights, spec: Experts, x: Value, divisor: number): Mix {
  return ({ count, up, down }, logits) => {
    const [ofUp, ofDown] = [w.partsOf(up.slab), w.partsOf(down.slab)];
    const inputs = [x, logits, ...ofUp.slice(0, 2), up.bias, ...ofDown.slice(0, 2), down.bias];
    // Zero points come after the three inputs of a third matrix.
    if (up.slab.held?.shift === "zeros") inputs.push(ABSENT, ABSENT, ABSENT, ofUp[2], ofDown[2]);
    const options = { ...activationOf(spec, divisor), k: Math.min(spec.active, count), normalize_routing_weights: 1 };
    if (up.slab.format === "float") return g.op("ms.MoE", inputs, options);
    return g.op("ms.QMoE", inputs, {
      ...options,
      expert_weight_bits: bitsOf(up.slab),
      block_size: up.slab.block,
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
  const [best, chosen] = g.top(all, active);
  const masked = onlyAt(g, all, chosen, best);
  const counts = groups.map(({ count }) => count);
  const shares = g.split(g.op("Softmax", [masked], { axis: -1 }), ...counts);
  return g
    .split(narrow(masked), ...counts)
    .map((own, index) => g.mul(mix(groups[index], own), narrow(g.sum(shares[index]))))
    .reduce((total, output) => g.add(total, output));
}

/** The weighted sum of each token's experts, and any shared one. */
export function experts(g: Graph, w: UnitWeights, weights: ExpertsWeights, { input, shrink, wide }: Branch): Value {
  const { spec, shared, sharedGate } = weights;
  const root = Math.sqrt(shrink);
  const x = input(root);
  const { logits, total } = route(g, w, weights, x, root);
  const groups = groupsOf(g, w, weights);
  const mix = mixerOf(g, w, spec, x, root);
  let mixed = groups.length === 1 ? mix(groups[0], logits) : mixGroups(g, w, spec.active, groups, mix, logits);
  if (total) mixed = g.mul(mixed, total);
  if (shared) {
    const always = dense(g, w, shared, { input: () => x, shrink, wide: false });
    mixed = g.add(mixed, sharedGate ? g.mul(always, g.op("Sigmoid", [w.floatProduct(sharedGate, x, root)])) : always);
  }
  return wide ? w.kernels.widen(mixed) : mixed;
}
