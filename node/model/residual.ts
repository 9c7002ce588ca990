import type { BranchWeights } from "../../shared/model/parts/block.js";
import type { Graph, Value } from "./graph.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

/** What the residual stream gives a branch, and asks of it. */
export interface Branch {
  /** The normed stream divided by `divisor`, in the type of the device's products. A branch calls it once. */
  readonly input: (divisor: number) => Value;
  /** The branch gives its output divided by this. */
  readonly shrink: number;
  /** The branch gives float32, and keeps its last product from overflowing. Otherwise it gives its input's type. */
  readonly wide: boolean;
}

export interface Residual {
  /** Runs a branch on the stream, and adds its output. */
  add(w: UnitWeights, norms: BranchWeights<unknown>, run: (branch: Branch) => Value): void;
  /** The stream so far, in float32. */
  total(): Value;
}

/** The stream and its norms in float32, which suits every model. */
export class Float32Residual implements Residual {
  constructor(
    private readonly g: Graph,
    private stream: Value,
  ) {}

  add(w: UnitWeights, weights: BranchWeights<unknown>, run: (branch: Branch) => Value): void {
    const { g } = this;
    const { before, after, summed, factor = 1, streamFactor } = weights;
    const { narrow, widen } = w.kernels;
    const input = (): Value => narrow(norm(g, w, before, this.stream));
    // A branch that ends in a norm may have learned outputs of any size, so it is finished in float32.
    const output = run({ input, shrink: 1, wide: after !== undefined });
    const added = after ? norm(g, w, after, output) : widen(output);
    const sum = norm(g, w, summed, g.add(this.stream, factor === 1 ? added : g.mul(added, g.float(factor))));
    this.stream = streamFactor ? g.mul(sum, w.vector(streamFactor)) : sum;
  }

  total(): Value {
    return this.stream;
  }
}
