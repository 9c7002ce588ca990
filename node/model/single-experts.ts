// Experts that the fused operator cannot run. A loop visits each one that a step uses, through a tree of branches.
import type { ExpertsWeights } from "../../shared/model/parts/experts.js";
import { ACTIVATIONS } from "./dense.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** Where each value comes from once they are sorted. Equal ones keep their order. */
function sortingOrder(g: Graph, values: Value): Value {
  return g.ops("TopK", [values, g.op("Shape", [values])], [true, true], { largest: 0 })[1];
}

/** `chosen` and `shares` are [tokens, active]. Gives [tokens, hidden]. */
export function singleExperts(
  g: Graph,
  w: UnitWeights,
  { spec, up, down }: ExpertsWeights,
  x: Value,
  chosen: Value,
  shares: Value,
): Value {
  const { count, active, intermediate, activation } = spec;
  const hidden = up.matrix.columns;
  const tokens = g.reshape(x, -1, hidden);
  const choices = g.reshape(chosen, -1);
  const used = g.op("Unique", [choices]);
  const byExpert = g.repeat(g.op("Size", [used]), (index) => {
    const number = g.op("Gather", [used, index]);
    const ownChoices = g.reshape(g.op("NonZero", [g.op("Equal", [choices, number])]), -1);
    const own = g.op("Gather", [tokens, g.op("Div", [ownChoices, g.ints(active)])]);
    const [output] = g.select(number, 0, count, ["float32"], (expert) => {
      const [gates, values] = g.split(w.expertProduct(up.matrix, expert, own), intermediate, intermediate);
      return [w.expertProduct(down.matrix, expert, g.mul(ACTIVATIONS[activation](g, gates, 1), values))];
    });
    return output;
  });
  const byChoice = g.op("Gather", [byExpert, sortingOrder(g, sortingOrder(g, choices))]);
  const mixed = g.op("MatMul", [g.reshape(shares, -1, 1, active), g.reshape(byChoice, -1, active, hidden)]);
  return g.reshape(mixed, -1, hidden);
}
