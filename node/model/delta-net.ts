// Gated DeltaNet, a recurrent mixer. It runs in float32 on every device.
// All the sequences of a run have the same number of tokens.
import { channelsOf, type DeltaNet, type DeltaNetWeights, stateShapesOf } from "../../shared/model/parts/delta-net.js";
import { ACTIVATIONS } from "./dense.js";
import { ABSENT, type Graph, type Value } from "./graph.js";
import { type Layer, stackTokens } from "./layer.js";
import { evenNorm, norm } from "./norm.js";
import type { Branch } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

const LENGTH_EPSILON = 1e-6;

/** The graph's input for one part of a layer's state. The output has "new_" before it. */
export function stateName(part: string, layer: number): string {
  return `${part}_${layer}`;
}

/** log(1 + eˣ), in a form that cannot overflow. */
function softplus(g: Graph, x: Value): Value {
  const rest = g.op("Exp", [g.op("Neg", [g.op("Abs", [x])])]);
  return g.add(g.op("Relu", [x]), g.op("Log", [g.add(rest, g.float(1))]));
}

/** Scales each of Q's or K's heads to a length of 1, and repeats them for the value heads. */
function unitHeads(g: Graph, { keyHeads, valueHeads, keyDim, tiledHeads }: DeltaNet, x: Value): Value {
  const unit = evenNorm(g, g.reshape(x, 0, 0, keyHeads, keyDim), keyDim, LENGTH_EPSILON / keyDim, keyDim ** -0.5);
  const owners = Int32Array.from({ length: valueHeads }, (_, head) =>
    tiledHeads ? head % keyHeads : (head * keyHeads) / valueHeads,
  );
  return g.reshape(
    g.op("Gather", [unit, g.constant("key_heads", "int32", [valueHeads], owners)], { axis: 2 }),
    0,
    0,
    -1,
  );
}

export function deltaNet(g: Graph, w: UnitWeights, weights: DeltaNetWeights, layer: Layer, { input }: Branch): Value {
  const { narrow, widen } = w.kernels;
  const { spec } = weights;
  const { keyHeads, keyDim, valueHeads, valueDim, taps } = spec;
  const [channels, keys, values] = [channelsOf(spec), keyHeads * keyDim, valueHeads * valueDim];
  const bySequence = (x: Value): Value => g.op("Reshape", [widen(x), g.input("sequence_shape", "int64", [3])]);

  function withState(part: "recent" | "memory", run: (state: Value) => Value[]): Value {
    const name = stateName(part, layer.number);
    const [output, state] = run(g.input(name, "float32", ["sequences", ...stateShapesOf(spec)[part]]));
    g.output(`new_${name}`, "float32", state);
    return output;
  }

  const x = input(1);
  const [qkv, gate] = g.split(bySequence(w.linear(weights.input, x)), channels, values);
  const [beta, step] = g.split(bySequence(w.floatProduct(weights.gates, x, 1)), valueHeads, valueHeads);
  const rate = g.op("Neg", [g.op("Exp", [w.vector(weights.logRate)])]);
  const decay = g.mul(softplus(g, g.add(step, w.vector(weights.decayBias))), rate);

  const filter = g.reshape(w.vector(weights.convolution), channels, 1, taps);
  const convolved = withState("recent", (state) =>
    g.ops("ms.CausalConvWithState", [qkv, filter, ABSENT, state], [true, true], {
      activation: "silu",
      channels_last: 1,
    }),
  );
  const [q, k, v] = g.split(convolved, keys, keys, values);
  const recalled = withState("memory", (state) => {
    const inputs = [unitHeads(g, spec, q), unitHeads(g, spec, k), v, state, decay, g.op("Sigmoid", [beta])];
    return g.ops("ms.LinearAttention", inputs, [true, true], { q_num_heads: valueHeads, kv_num_heads: valueHeads });
  });

  const byHead = (each: Value): Value => g.reshape(each, -1, valueDim);
  const gated = g.mul(norm(g, w, weights.norm, byHead(recalled)), ACTIVATIONS.silu(g, byHead(gate), 1));
  return w.linear(weights.out, narrow(stackTokens(g, layer, gated, values)));
}
