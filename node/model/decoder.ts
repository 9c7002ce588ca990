// A range of a decoder's layers as a graph. The residual stream and the norms are float32 on every device:
// real models carry values there that overflow float16.

import type { LayerRange } from "../../shared/model/layers.js";
import { expertsIn, type ModelSpec } from "../../shared/model/spec.js";
import type { Unit } from "../../shared/model/weights.js";
import { mixOfExperts } from "./experts.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** How a device lays tokens out and attends over its KV pool. */
export interface Attention {
  /** The axes before the hidden one. */
  readonly tokenAxes: readonly string[];
  /** Applies rope, and attends over the pool and the new tokens. Heads are side by side on the last axis. */
  attend(layer: number, q: Value, k: Value, v: Value): Value;
}

/** From the input "hidden" to hidden states or, after the last layer, to logits for the input "logit_rows". */
export function buildDecoder(
  g: Graph,
  spec: ModelSpec,
  range: LayerRange,
  attention: Attention,
  weightsOf: (unit: Unit) => UnitWeights,
): Value {
  const sameTokens = attention.tokenAxes.map(() => 0);
  // Nothing in training bounds a branch that ends in a norm, so such a branch is finished in float32.
  const normsBranches = spec.names.branchNorms !== undefined;

  function wideNorm(w: UnitWeights, name: string, x: Value): Value {
    const options = { axis: -1, epsilon: { float: spec.norm.epsilon } };
    if (spec.norm.kind === "rms") return g.op("SimplifiedLayerNormalization", [x, w.vector(name)], options);
    return g.op("LayerNormalization", [x, w.vector(name), w.vector(`${name}.bias`)], options);
  }

  function norm(w: UnitWeights, name: string, x: Value): Value {
    return w.narrow(wideNorm(w, name, x));
  }

  function headNorm(w: UnitWeights, name: string, x: Value): Value {
    if (!spec.qkNorm) return x;
    return g.reshape(norm(w, name, g.reshape(w.widen(x), ...sameTokens, -1, spec.headDim)), ...sameTokens, -1);
  }

  function activate(x: Value): Value {
    return spec.activation === "silu" ? g.op("ms.QuickGelu", [x], { alpha: { float: 1 } }) : g.op("ms.FastGelu", [x]);
  }

  function selfAttention(w: UnitWeights, layer: number, x: Value): Value {
    const keys = spec.kvHeads * spec.headDim;
    const [q, k, v] = g.split(w.linear("qkv", x), spec.heads * spec.headDim, keys, keys);
    const heads = attention.attend(layer, headNorm(w, "q_norm", q), headNorm(w, "k_norm", k), v);
    if (!normsBranches) return w.widen(w.linear("out", heads));
    return wideNorm(w, "attention_branch_norm", w.wideLinear("out", w.widen(heads)));
  }

  function gate(x: Value): Value {
    if (!spec.gated) return activate(x);
    const [gates, values] = g.split(x, spec.intermediate, spec.intermediate);
    return g.mul(activate(gates), values);
  }

  function mlp(w: UnitWeights, layer: number, x: Value): Value {
    const experts = expertsIn(spec, layer);
    if (experts) return mixOfExperts(g, w, experts, x);
    const up = w.linear("up", x);
    if (!normsBranches) return w.widen(w.linear("down", gate(up)));
    return wideNorm(w, "mlp_branch_norm", w.wideLinear("down", gate(w.widen(up))));
  }

  function block(w: UnitWeights, layer: number, x: Value): Value {
    const h = g.add(x, selfAttention(w, layer, norm(w, "attention_norm", x)));
    return g.add(h, mlp(w, layer, norm(w, "mlp_norm", h)));
  }

  function head(w: UnitWeights, x: Value): Value {
    const rows = g.op("Gather", [g.reshape(x, -1, spec.hidden), g.input("logit_rows", "int32", ["rows"])]);
    return w.widen(w.linear("lm_head", norm(w, "norm", rows)));
  }

  let x = g.input("hidden", "float32", [...attention.tokenAxes, spec.hidden]);
  for (let layer = range.start; layer < range.end; layer++) x = block(weightsOf(layer), layer, x);
  return range.end === spec.layers ? head(weightsOf("head"), x) : x;
}
