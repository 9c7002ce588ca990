import { Tensor } from "onnxruntime-node";
import type { HeadShape } from "../../../shared/model/parts/attention.js";
import type { Rope } from "../../../shared/model/rope.js";
import type { Graph, Value } from "../../model/graph.js";
import type { AttentionKernel, Projections } from "../../model/kernels.js";
import { applyRope } from "../rotation.js";

/**
 * An encoder's attention on the CPU, for inputs that lie end to end. It loops over the runs of inputs that are equally
 * long, so nothing is padded or masked, and the operator never holds all of an input's scores.
 */
export class WholeAttention implements AttentionKernel {
  readonly tokenAxes = [1, "tokens"];

  constructor(
    private readonly g: Graph,
    private readonly shape: HeadShape,
    private readonly causal: boolean,
    private readonly fedRope?: Rope,
  ) {}

  attend(_layer: number, projections: Projections): Value {
    const { g } = this;
    const { heads, headDim } = this.shape;
    const width = heads * headDim;
    const qkv = this.rotated(projections.qkv);
    const runs = g.input("runs", "int64", ["runs", 5]);
    const attended = g.repeat(g.input("run_count", "int64", []), (index) => {
      const [start, end, shape] = g.split(g.op("Gather", [runs, index]), 1, 1, 3);
      const own = g.op("Reshape", [g.op("Slice", [qkv, start, end, g.ints(1)]), shape]);
      const attributes = { num_heads: heads, unidirectional: Number(this.causal) };
      return g.reshape(g.op("ms.MultiHeadAttention", g.split(own, width, width, width), attributes), -1, width);
    });
    return g.reshape(attended, 1, -1, width);
  }

  private rotated(qkv: Value): Value {
    const { g, fedRope } = this;
    if (!fedRope) return qkv;
    const { heads, headDim } = this.shape;
    const width = heads * headDim;
    const [queriesAndKeys, values] = g.split(qkv, 2 * width, width);
    return g.concat(g.reshape(applyRope(g, queriesAndKeys, 2 * heads, headDim, fedRope), 1, -1, 2 * width), values);
  }
}

/** For each run: its first token, its end, and its shape as [inputs, length, -1]. */
export function wholeAttentionFeeds(lengths: readonly number[]): Record<string, Tensor> {
  const runs: number[] = [];
  for (let first = 0, next = 1, start = 0; first < lengths.length; first = next++) {
    while (lengths[next] === lengths[first]) next++;
    const end = start + (next - first) * lengths[first];
    runs.push(start, end, next - first, lengths[first], -1);
    start = end;
  }
  const count = runs.length / 5;
  return { runs: new Tensor("int64", runs, [count, 5]), run_count: new Tensor("int64", [count], []) };
}
