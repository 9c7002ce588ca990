import type { Graph, Value } from "../../model/graph.js";
import type { HeadNorms, Projections } from "../../model/kernels.js";
import { rmsNorm } from "../../model/norm.js";
import type { AttentionSettings } from "../attention-settings.js";

/**
 * A factor for each channel, which Q gains and K loses, so that a large gain in one of their norms is shared with the
 * other and the scores stay the same. Two channels that rope mixes get one factor.
 */
function keyBalance(g: Graph, { headDim, rope, fedRope }: AttentionSettings, { queryGain, keyGain }: HeadNorms): Value {
  const pairs = rope?.cos.dims[1] ?? fedRope?.frequencies.length ?? 0;
  const partners = Array.from({ length: headDim }, (_, at) => (at < 2 * pairs ? (at + pairs) % (2 * pairs) : at));
  function energy(gain: Value): Value {
    const squares = g.add(g.mul(gain, gain), g.float(1e-12));
    return g.add(squares, g.op("Gather", [squares, g.ints(...partners)]));
  }
  return g.op("Pow", [g.op("Div", [energy(keyGain), energy(queryGain)]), g.float(1 / 4)]);
}

/** Q, K and V apart, and normed. `roundsKeys` says that each head's query and key will be bytes that share a scale. */
export function normedHeads(
  g: Graph,
  settings: AttentionSettings,
  { qkv, norms }: Projections,
  roundsKeys: boolean,
): Value[] {
  const { heads, kvHeads, headDim } = settings;
  const [q, k, v] = g.split(qkv, heads * headDim, kvHeads * headDim, kvHeads * headDim);
  if (!norms) return [q, k, v];
  const balance = roundsKeys ? keyBalance(g, settings, norms) : undefined;
  const { epsilon } = norms;

  function normEachHead(x: Value, gain: Value, rebalance: "Mul" | "Div"): Value {
    const normed = rmsNorm(g, g.reshape(x, 0, 0, -1, headDim), gain, epsilon);
    return g.reshape(balance ? g.op(rebalance, [normed, balance]) : normed, 0, 0, -1);
  }
  return [normEachHead(q, norms.queryGain, "Mul"), normEachHead(k, norms.keyGain, "Div"), v];
}
