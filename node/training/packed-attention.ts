// Attention for training: over whole examples that lie end to end, with no KV pool. It takes one head at a time, in
// both directions, so that only one head's scores are ever held.
import { Tensor } from "onnxruntime-node";
import type { Attending } from "../../shared/model/parts/attention.js";
import { frequenciesFor } from "../../shared/model/rope.js";
import { normedHeads } from "../backends/cpu/head-norms.js";
import { applyRope, rotationFeeds } from "../backends/rotation.js";
import { gradients } from "../model/gradients.js";
import type { Graph, Value } from "../model/graph.js";
import type { AttentionKernel, Projections } from "../model/kernels.js";

export class PackedAttention implements AttentionKernel {
  readonly tokenAxes = [1, "tokens"];

  constructor(
    private readonly g: Graph,
    private readonly spec: Attending,
  ) {}

  attend(_layer: number, projections: Projections): Value {
    const { g } = this;
    const { heads, kvHeads, headDim, rope } = this.spec;
    const [q, k, v] = normedHeads(g, { heads, kvHeads, headDim, pages: 0 }, projections, false);
    const apart = (x: Value, count: number): Value => g.reshape(x, -1, count, headDim);
    const turned = (x: Value, count: number): Value => (rope ? applyRope(g, x, count, headDim, rope) : apart(x, count));
    const byHead = [turned(q, heads), turned(k, kvHeads), apart(v, kvHeads)].map((x) => g.transpose(x, 1, 0, 2));
    const attended = g.withGradient(
      this.eachHead(byHead, (own) => this.oneHead(own)),
      byHead,
      (dy) => this.backward(byHead, dy),
    );
    return g.reshape(g.transpose(attended, 1, 0, 2), 1, -1, heads * headDim);
  }

  private oneHead([q, k, v]: readonly Value[]): Value {
    const { g } = this;
    const { headDim, scale = headDim ** -0.5 } = this.spec;
    const scores = g.op("ms.FusedMatMul", [q, k], { transB: 1, alpha: { float: scale } });
    const masked = g.add(scores, g.input("mask", "float32", ["tokens", "tokens"]));
    return g.op("MatMul", [g.op("Softmax", [masked], { axis: -1 }), v]);
  }

  /** From each head's [tokens, width] to [heads, tokens, width]. */
  private eachHead([q, k, v]: readonly Value[], build: (own: Value[], head: Value) => Value): Value {
    const { g } = this;
    const { heads, kvHeads } = this.spec;
    return g.repeat(g.count(heads), (head) => {
      const kvHead = g.op("Div", [head, g.count(heads / kvHeads)]);
      const own = [g.op("Gather", [q, head]), g.op("Gather", [k, kvHead]), g.op("Gather", [v, kvHead])];
      return g.op("Unsqueeze", [build(own, head), g.ints(0)]);
    });
  }

  private backward(byHead: readonly Value[], dy: Value): Value[] {
    const { g } = this;
    const { heads, kvHeads, headDim } = this.spec;
    const all = this.eachHead(byHead, (own, head) =>
      g.concat(...gradients(g, this.oneHead(own), g.op("Gather", [dy, head]), own)),
    );
    const [dq, dk, dv] = g.split(all, headDim, headDim, headDim);
    const overGroup = (x: Value): Value =>
      g.op("ReduceSum", [g.reshape(x, kvHeads, heads / kvHeads, -1, headDim), g.ints(1)], { keepdims: 0 });
    return [dq, overGroup(dk), overGroup(dv)];
  }
}

/** A token sees its own example up to itself, within any window. `contextTokens` decides LongRoPE's frequencies. */
export function packedFeeds(
  { rope, window = Infinity }: Attending,
  lengths: readonly number[],
  contextTokens: number,
): Record<string, Tensor> {
  const positions = lengths.flatMap((length) => Array.from({ length }, (_, position) => position));
  const tokens = positions.length;
  const mask = new Float32Array(tokens * tokens).fill(-Infinity);
  for (const [token, position] of positions.entries()) {
    const self = token * tokens + token;
    mask.fill(0, self - Math.min(position, window - 1), self + 1);
  }
  return {
    mask: new Tensor(mask, [tokens, tokens]),
    ...(rope &&
      rotationFeeds({ ...rope, axes: undefined, frequencies: frequenciesFor(rope, contextTokens) }, positions, 1)),
  };
}
