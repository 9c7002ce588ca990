import { type Kernels, STEP_LIMITS } from "../../devices.js";
import { MIB } from "../../format.js";
import { ATTENTION_TILE, laneRowsAt } from "../../step-limits.js";
import { measuredIn, type Portion } from "../portion.js";
import type { Rope } from "../rope.js";
import type { Linear, Weight, WeightList } from "../weight-list.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

export interface HeadShape {
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
}

/** What a device's kernel needs to know of a layer that attends over a KV pool. */
export interface Attending extends HeadShape {
  /** Absent when positions are learned, or the layer has none. */
  readonly rope?: Rope;
  /** Set when a token attends only to this many of the latest, itself included. */
  readonly window?: number;
  /** Multiplies the scores. Default: 1/√headDim. */
  readonly scale?: number;
}

export interface Attention extends Attending {
  readonly kind: "attention";
  /** Set in a slice: which of the layer's heads it has. */
  readonly portion?: Portion;
  /** Applied to each head of Q and K, before rope. */
  readonly qNorm?: Norm;
  readonly kNorm?: Norm;
  /** Set when those two take all the heads at once. */
  readonly normsSpanHeads?: boolean;
  /** Set when each head of V has an RMS norm with no gain. */
  readonly valueEpsilon?: number;
  /** Set when V is K before its norm, and so has no module. */
  readonly valuesFromKeys?: boolean;
  /** Set when Q gives each head's query and then its gate, whose sigmoid multiplies that head's output. */
  readonly gated?: boolean;
  /** A logit for each head, which joins the denominator of its softmax. */
  readonly sinksTensor?: string;
  /** Set when its K and V are carried to later layers under this name. */
  readonly lends?: string;
  /** Set when it has only Q, and takes the K and V that are carried under this name. */
  readonly borrows?: string;
  /** Q, K and V, or one module that fuses them. */
  readonly qkvModules: readonly string[];
  readonly qkvBias: boolean;
  readonly outModule: string;
  readonly outBias: boolean;
}

export interface AttentionWeights {
  readonly kind: "attention";
  readonly spec: Attention;
  readonly qkv: Linear;
  readonly qNorm?: NormWeights;
  readonly kNorm?: NormWeights;
  readonly sinks?: Weight;
  readonly out: Linear;
}

/** The rows of Q, and of K and V where the layer computes them. */
export function projectedRowsOf({ heads, kvHeads, headDim, gated, valuesFromKeys, borrows }: Attention): number[] {
  const [queries, keys] = [heads * headDim * (gated ? 2 : 1), kvHeads * headDim];
  if (borrows) return [queries];
  return valuesFromKeys ? [queries, keys] : [queries, keys, keys];
}

/** Whether a device's kernel can apply the norms of Q and K as it attends. */
export function kernelNormsHeads({ normsSpanHeads, lends, borrows }: Attention): boolean {
  return !(normsSpanHeads || lends || borrows);
}

export function declareAttention(list: WeightList, spec: Attention, hidden: number): AttentionWeights {
  const { kind, heads, kvHeads, headDim, qNorm, kNorm, normsSpanHeads, sinksTensor, portion } = spec;
  const rows = projectedRowsOf(spec);
  const qkv = { modules: spec.qkvModules, rows, columns: hidden, biased: spec.qkvBias, rowsPortion: portion };
  const out = {
    modules: [spec.outModule],
    rows: [hidden],
    columns: heads * headDim,
    biased: spec.outBias,
    columnsPortion: portion,
  };
  const ofHeads = { rows: heads, within: portion && measuredIn(portion, heads) };
  return {
    kind,
    spec,
    qkv: list.linear("qkv", qkv, { sensitiveFrom: rows[0] }),
    qNorm: qNorm && declareNorm(list, "q_norm", qNorm, normsSpanHeads ? heads * headDim : headDim),
    kNorm: kNorm && declareNorm(list, "k_norm", kNorm, normsSpanHeads ? kvHeads * headDim : headDim),
    sinks: sinksTensor ? list.add("sinks", "vector", [{ tensor: sinksTensor, ...ofHeads }], 1) : undefined,
    out: list.linear("out", out),
  };
}

/** The most scratch memory that several sequences' attention may take in one run on a GPU. */
export const GPU_RUN_SCRATCH_BYTES = 256 * MIB;
/** The copies of a tile's scores that are alive at once on the CPU. */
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
