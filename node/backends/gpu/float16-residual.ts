import { kernelNormsHeads } from "../../../shared/model/parts/attention.js";
import type { Block, BranchNorms, BranchWeights, FeedForward } from "../../../shared/model/parts/block.js";
import type { Graph, Value } from "../../model/graph.js";
import { rmsNorm } from "../../model/norm.js";
import type { Branch, Residual } from "../../model/residual.js";
import type { UnitWeights } from "../../model/unit-weights.js";

/**
 * Real models carry values past 65,504 in the stream, so it is held at this fraction of its size, and reaches a million.
 * More would push a first layer's small values too far below float16's least normal number. It is the square of a power
 * of two, so that dividing by it, or by its root, rounds nothing.
 */
const SHRINK = 16;

/** Only RMS norms fuse with the addition, and only SiLU gating can shrink its output without another operator. */
export function suitsFloat16Residual({ norms, mixer, feedForward }: Block): boolean {
  const isPlain = ({ before, ...rest }: BranchNorms): boolean =>
    before?.kind === "rms" && !Object.values(rest).some(Boolean);
  const attendsPlainly = mixer.kind === "attention" && kernelNormsHeads(mixer) && !mixer.gated;
  return attendsPlainly && gatesWithSilu(feedForward) && Object.values(norms).every(isPlain);
}

function gatesWithSilu(spec: FeedForward): boolean {
  if (spec.kind === "paired" || spec.activation !== "silu") return false;
  return spec.kind === "dense" ? spec.gated : !spec.clamped && !spec.biased;
}

/** The stream in float16. It needs no casts, and one operator adds a branch's output and norms the sum for the next. */
export class Float16Residual implements Residual {
  private stream: Value;
  /** The last branch's output, which is not yet in `stream`. */
  private pending: Value | undefined;

  constructor(
    private readonly g: Graph,
    hidden: Value,
  ) {
    this.stream = g.cast(g.mul(hidden, g.float(1 / SHRINK)), "float16");
  }

  add(w: UnitWeights, { before }: BranchWeights<unknown>, run: (branch: Branch) => Value): void {
    if (!before) throw new Error("this stream needs a norm before each branch");
    const input = (divisor: number): Value => this.normed(w.narrowVector(before.gain, divisor), before.spec.epsilon);
    this.pending = run({ input, shrink: SHRINK, wide: false });
  }

  total(): Value {
    const { g, stream, pending } = this;
    return g.mul(g.cast(pending ? g.add(stream, pending) : stream, "float32"), g.float(SHRINK));
  }

  private normed(gain: Value, fullSizeEpsilon: number): Value {
    const { g, stream, pending } = this;
    const epsilon = fullSizeEpsilon / SHRINK ** 2;
    if (!pending) return rmsNorm(g, stream, gain, epsilon);
    const wanted = [true, false, false, true];
    const [normed, , , sum] = g.ops("ms.SkipSimplifiedLayerNormalization", [stream, pending, gain], wanted, {
      epsilon: { float: epsilon },
    });
    this.stream = sum;
    return normed;
  }
}
