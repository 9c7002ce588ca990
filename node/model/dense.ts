import type { Activation, Dense, DenseWeights } from "../../shared/model/parts/dense.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

const ACTIVATIONS: Record<Activation, (g: Graph, x: Value) => Value> = {
  silu: (g, x) => g.op("ms.QuickGelu", [x], { alpha: { float: 1 } }),
  gelu_tanh: (g, x) => g.op("ms.FastGelu", [x]),
};

function activate(g: Graph, { activation, gated, intermediate }: Dense, x: Value): Value {
  if (!gated) return ACTIVATIONS[activation](g, x);
  const [gates, values] = g.split(x, intermediate, intermediate);
  return g.mul(ACTIVATIONS[activation](g, gates), values);
}

/** Gives float32. With `wide`, the gating and the last product are also kept from overflowing. */
export function dense(g: Graph, w: UnitWeights, { spec, up, down }: DenseWeights, x: Value, wide: boolean): Value {
  const { widen } = w.kernels;
  const raised = w.linear(up, x);
  if (wide) return w.wideLinear(down, activate(g, spec, widen(raised)));
  return widen(w.linear(down, activate(g, spec, raised)));
}
