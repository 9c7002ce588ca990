import { MAX_GATHERED_TOKENS, type StepLimits } from "../../step-limits.js";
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

/** The keys and values that one token leaves in the KV pool. */
export function kvValuesOf({ kvHeads, headDim }: HeadShape): number {
  return 2 * kvHeads * headDim;
}

/** Floats in a largest step's scores, and in the context that is gathered from the pool for it. */
export function attentionScratch(
  { heads, kvHeads, headDim }: HeadShape,
  { stepTokens, attentionCells }: StepLimits,
  contextTokens: number,
): number {
  const scores = 2 * heads * Math.min(attentionCells, stepTokens * contextTokens);
  const gathered = 3 * kvHeads * headDim * Math.max(contextTokens, MAX_GATHERED_TOKENS);
  return scores + gathered;
}
