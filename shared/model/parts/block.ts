import { DEVICES, type Kernels, STEP_LIMITS } from "../../devices.js";
import type { WeightList } from "../weight-list.js";
import { type Attention, type AttentionWeights, attentionScratch, declareAttention } from "./attention.js";
import { type Dense, type DenseWeights, declareDense, denseScratch } from "./dense.js";
import { declareExperts, type Experts, type ExpertsWeights, expertsScratch } from "./experts.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/** One layer: two branches in turn, each of which adds its output to the residual stream. */
export interface Block {
  /** The branch that mixes tokens with each other. */
  readonly mixer: Attention;
  readonly feedForward: Dense | Experts;
  readonly norms: { readonly mixer: BranchNorms; readonly feedForward: BranchNorms };
}

/** The norms on a branch's input, on its output, and on the stream once that has been added. */
export interface BranchNorms {
  readonly before?: Norm;
  readonly after?: Norm;
  readonly summed?: Norm;
}

export interface BranchWeights<Body> {
  readonly before?: NormWeights;
  readonly body: Body;
  readonly after?: NormWeights;
  readonly summed?: NormWeights;
}

export interface BlockWeights {
  readonly mixer: BranchWeights<AttentionWeights>;
  readonly feedForward: BranchWeights<DenseWeights | ExpertsWeights>;
}

export function declareBlock(list: WeightList, { mixer, feedForward, norms }: Block, hidden: number): BlockWeights {
  function branch<Body>(name: string, own: BranchNorms, declareBody: () => Body): BranchWeights<Body> {
    const { before, after, summed } = own;
    return {
      before: before && declareNorm(list, `${name}_norm`, before, hidden),
      body: declareBody(),
      after: after && declareNorm(list, `${name}_output_norm`, after, hidden),
      summed: summed && declareNorm(list, `${name}_sum_norm`, summed, hidden),
    };
  }

  return {
    mixer: branch("mixer", norms.mixer, () => declareAttention(list, mixer, hidden)),
    feedForward: branch("feed_forward", norms.feedForward, () =>
      feedForward.kind === "dense"
        ? declareDense(list, feedForward, hidden)
        : declareExperts(list, feedForward, hidden),
    ),
  };
}

/** Floats in a largest step's intermediate tensors. */
export function blockScratch(
  { mixer, feedForward }: Block,
  hidden: number,
  kernels: Kernels,
  contextTokens: number,
): number {
  const fedForward = feedForward.kind === "dense" ? denseScratch(feedForward) : expertsScratch(feedForward, hidden);
  return STEP_LIMITS[kernels].stepTokens * (8 * hidden + fedForward) + attentionScratch(mixer, kernels, contextTokens);
}

/** The same for an encoder, whose longest input has `longestRows`. Its attention never holds all the scores. */
export function passScratch({ feedForward }: Block, hidden: number, kernels: Kernels, longestRows: number): number {
  const { passRows, logitRows } = STEP_LIMITS[kernels];
  const rows = Math.max(passRows, longestRows);
  // A GPU attends through one layer's worth of float16 pages, of which each input starts a new one.
  const pool = kernels === "gpu" ? (rows + logitRows * DEVICES.cuda.pageTokens) * hidden : 0;
  return rows * (16 * hidden + 4 * feedForward.intermediate) + pool;
}
