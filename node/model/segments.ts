// A slice's layers, cut wherever its group must add up a branch's output. Each layer makes two such cuts.
import type { LayerRange } from "../../shared/model/layers.js";
import { blockWeightsOf, headWeightsOf } from "../../shared/model/weights.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { block } from "./block.js";
import { Carried } from "./carried.js";
import { ABSENT, type Graph, type Value } from "./graph.js";
import { head } from "./head.js";
import type { AttentionKernel, ProductKernels } from "./kernels.js";
import { norm } from "./norm.js";
import { Float32Residual, type Residual } from "./residual.js";
import { UnitWeights } from "./unit-weights.js";

/** From one exchange to the next. */
export interface Segment {
  /** Set when it attends. */
  readonly layer?: number;
  /**
   * Adds `sum`, the whole output of the branch before, to the stream. `output` is this slice's part of the next
   * branch's. After the last branch it is the slice's logits, or the stream once more.
   */
  build(stream: Value, sum: Value): { stream: Value; output: Value };
}

/** Notes a block's branches, and builds none. */
class BranchList implements Residual {
  readonly branches: Parameters<Residual["add"]>[] = [];

  add(...branch: Parameters<Residual["add"]>): void {
    this.branches.push(branch);
  }

  total(): Value {
    throw new Error("a block that reads the stream between its branches cannot be sliced");
  }
}

export function segmentsOf(
  g: Graph,
  { cache, layers }: { readonly cache: LayerCache; readonly layers: LayerRange },
  products: ProductKernels,
  kernel: AttentionKernel,
): Segment[] {
  const { spec } = cache.model;
  const list = new BranchList();
  for (let number = layers.start; number < layers.end; number++) {
    const layer = { number, kernel, carried: new Carried(g, spec, ABSENT) };
    block(g, UnitWeights.of(g, products, cache, number), blockWeightsOf(spec, number), layer, list);
  }

  function outputOf(index: number, stream: Value): Value {
    if (index < list.branches.length) {
      const [w, { before }, run] = list.branches[index];
      return run({ input: () => norm(g, w, before, stream), shrink: 1, wide: false });
    }
    if (layers.end < spec.layers || spec.output.kind !== "logits") return stream;
    return head(g, UnitWeights.of(g, products, cache, "head"), headWeightsOf(spec, spec.output), stream);
  }

  return Array.from({ length: list.branches.length + 1 }, (_, index) => ({
    layer: index % 2 === 0 && index < list.branches.length ? layers.start + index / 2 : undefined,
    build(hidden, sum) {
      const x = new Float32Residual(g, hidden);
      if (index > 0) {
        const [w, weights] = list.branches[index - 1];
        x.add(w, weights, () => sum);
      }
      return { stream: x.total(), output: outputOf(index, x.total()) };
    },
  }));
}
