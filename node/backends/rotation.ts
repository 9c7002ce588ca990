// Fed rope: its cosines and sines are inputs of the graph. The kernels' own rope looks angles up by a token's one
// position, which does not do for tokens that have several, as in M-RoPE.
import { Tensor } from "onnxruntime-node";
import { angleAt, type Rope } from "../../shared/model/rope.js";
import { ROPE_AXES } from "../../shared/wire/media.js";
import type { Graph, Value } from "../model/graph.js";
import type { Chunk } from "./backend.js";

/** From float32 heads, side by side or not, to [tokens, heads, headDim]. */
export function applyRope(g: Graph, x: Value, heads: number, headDim: number, { frequencies }: Rope): Value {
  const pairs = frequencies.length;
  const [cos, sin] = ["rope_cos", "rope_sin"].map((name) => g.input(name, "float32", ["tokens", 1, pairs]));
  const sizes = headDim > 2 * pairs ? [pairs, pairs, headDim - 2 * pairs] : [pairs, pairs];
  const [first, second, ...rest] = g.split(g.reshape(x, -1, heads, headDim), ...sizes);
  const turnedFirst = g.op("Sub", [g.mul(first, cos), g.mul(second, sin)]);
  return g.concat(turnedFirst, g.add(g.mul(second, cos), g.mul(first, sin)), ...rest);
}

/** `positions` has `count` numbers for each token. */
export function rotationFeeds(rope: Rope, positions: readonly number[], count: number): Record<string, Tensor> {
  const { frequencies, amplitude, axes = [] } = rope;
  const dims = [positions.length / count, 1, frequencies.length];
  const [cos, sin] = [0, 1].map(() => new Float32Array(dims[0] * dims[2]));
  for (let token = 0, at = 0; token < dims[0]; token++) {
    for (let pair = 0; pair < frequencies.length; pair++, at++) {
      const angle = angleAt(positions[token * count + (axes[pair] ?? 0)], frequencies[pair]);
      cos[at] = amplitude * Math.cos(angle);
      sin[at] = amplitude * Math.sin(angle);
    }
  }
  return { rope_cos: new Tensor(cos, dims), rope_sin: new Tensor(sin, dims) };
}

export function chunkRotationFeeds(rope: Rope | undefined, chunks: readonly Chunk[]): Record<string, Tensor> {
  if (!rope) return {};
  const positions = chunks.flatMap(
    ({ position, tokens, coordinates }) =>
      coordinates ?? Array.from({ length: ROPE_AXES * tokens }, (_, at) => position + Math.floor(at / ROPE_AXES)),
  );
  return rotationFeeds(rope, positions, ROPE_AXES);
}
