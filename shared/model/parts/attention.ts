import { type Kernels, STEP_LIMITS } from "../../devices.js";
import { MIB } from "../../format.js";
import { ATTENTION_TILE, laneRowsAt } from "../../step-limits.js";
import type { Rope } from "../rope.js";
import type { Linear, WeightList } from "../weight-list.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

export interface HeadShape {
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
}

export interface Attention extends HeadShape {
  /** Absent when positions are learned. */
  readonly rope?: Rope;
  /** Set when a token attends only to this many of the latest, itself included. */
  readonly window?: number;
  /** Multiplies the scores. Default: 1/√headDim. */
  readonly scale?: number;
  /** Applied to each head of Q and K, before rope. */
  readonly qNorm?: Norm;
  readonly kNorm?: Norm;
  /** Q, K and V, or one module that fuses them. */
  readonly qkvModules: readonly string[];
  readonly qkvBias: boolean;
  readonly outModule: string;
  readonly outBias: boolean;
}

export interface AttentionWeights {
  readonly spec: Attention;
  readonly qkv: Linear;
  readonly qNorm?: NormWeights;
  readonly kNorm?: NormWeights;
  readonly out: Linear;
}

export function declareAttention(list: WeightList, spec: Attention, hidden: number): AttentionWeights {
  const { heads, kvHeads, headDim, qNorm, kNorm } = spec;
  const [queries, keys] = [heads * headDim, kvHeads * headDim];
  const qkv = { modules: spec.qkvModules, rows: [queries, keys, keys], columns: hidden, biased: spec.qkvBias };
  return {
    spec,
    qkv: list.linear("qkv", qkv, { sensitiveFrom: queries }),
    qNorm: qNorm && declareNorm(list, "q_norm", qNorm, headDim),
    kNorm: kNorm && declareNorm(list, "k_norm", kNorm, headDim),
    out: list.linear("out", { modules: [spec.outModule], rows: [hidden], columns: queries, biased: spec.outBias }),
  };
}

/** The most scratch memory that several sequences' attention may take in one run on a GPU. */
export const GPU_RUN_SCRATCH_BYTES = 256 * MIB;
/** Of a tile's scores, alive at once on the CPU. */
const SCORE_COPIES = 4;

/** Floats in a largest step's queries and scores, and in the context that is gathered from the pool for it. */
export function attentionScratch(
  { heads, kvHeads, headDim }: HeadShape,
  kernels: Kernels,
  contextTokens: number,
): number {
  const { stepTokens, logitRows } = STEP_LIMITS[kernels];
  if (kernels === "gpu") {
    // A small model's run cannot reach the limit, and a long context's keys and values may pass it alone.
    const headContext = headDim * contextTokens;
    return Math.min(GPU_RUN_SCRATCH_BYTES / 4, logitRows * heads * headContext) + kvHeads * headContext;
  }
  const queries = 4 * stepTokens * heads * headDim;
  const { leastLanes, tileBytes } = ATTENTION_TILE;
  const lane = contextTokens * (SCORE_COPIES * laneRowsAt(contextTokens) + 3 * headDim);
  return queries + Math.max(leastLanes * lane, (SCORE_COPIES * tileBytes) / 4);
}
