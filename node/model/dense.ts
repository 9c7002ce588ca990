import type { Activation, Dense, DenseWeights } from "../../shared/model/parts/dense.js";
import type { Graph, Value } from "./graph.js";
import type { Branch } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

/** Each takes and gives values that are divided by `divisor`, which only SiLU allows to be more than 1. */
export const ACTIVATIONS: Record<Activation, (g: Graph, x: Value, divisor: number) => Value> = {
  // x × sigmoid(alpha × x).
  silu: (g, x, divisor) => g.op("ms.QuickGelu", [x], { alpha: { float: divisor } }),
  gelu: (g, x) => g.op("ms.Gelu", [x]),
  gelu_tanh: (g, x) => g.op("ms.FastGelu", [x]),
  quick_gelu: (g, x) => g.op("ms.QuickGelu", [x], { alpha: { float: 1.702 } }),
  relu: (g, x) => g.op("Relu", [x]),
  tanh: (g, x) => g.op("Tanh", [x]),
};

function activate(g: Graph, { activation, gated, intermediate }: Dense, x: Value, divisor: number): Value {
  if (!gated) return ACTIVATIONS[activation](g, x, divisor);
  const [gates, values] = g.split(x, intermediate, intermediate);
  return g.mul(ACTIVATIONS[activation](g, gates, divisor), values);
}

export function dense(g: Graph, w: UnitWeights, { spec, up, down }: DenseWeights, branch: Branch): Value {
  const { input, shrink, wide } = branch;
  // Gates and values are each divided by the root, so their product is divided by the whole.
  const root = Math.sqrt(shrink);
  const raised = w.linear(up, input(root), root);
  if (wide) return w.wideLinear(down, activate(g, spec, w.kernels.widen(raised), root));
  return w.linear(down, activate(g, spec, raised, root), shrink);
}
