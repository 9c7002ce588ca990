import type { Linear, Weight, WeightList } from "../weight-list.js";
import { type Activation, type Dense, type DenseWeights, declareDense } from "./dense.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/** Under sentence-transformers' names. */
export const POOLING_MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"] as const;
export type PoolingMode = (typeof POOLING_MODES)[number];

/** A learned query attends to all of an input's rows, and an MLP refines the result. */
export interface Probe {
  readonly kind: "probe";
  readonly module: string;
  readonly heads: number;
  readonly norm: Norm;
  readonly dense: Dense;
}

/** How an input's rows become the rows that are projected. */
export type Gathering =
  /** They stay as they are. */
  | { readonly kind: "each" }
  /** One row, with each mode's result side by side. */
  | { readonly kind: "pool"; readonly modes: readonly PoolingMode[] }
  /** A row for each square of `side` × `side` patches, which are put side by side or averaged. */
  | { readonly kind: "squares"; readonly side: number; readonly averaged: boolean }
  | Probe;

/** A linear layer, then its activation, then its norm. */
export interface Projection {
  readonly module: string;
  readonly rows: number;
  readonly bias: boolean;
  /** Where the checkpoint does not call them the module's `weight` and `bias`. */
  readonly tensors?: { readonly weight?: string; readonly bias?: string };
  /** Whether it is stored [in, out]. */
  readonly transposed?: boolean;
  readonly activation?: Activation;
  readonly norm?: Norm;
}

/** From the last hidden states to anything but the next token's logits. The parts apply in this order. */
export interface Readout {
  readonly kind: "readout";
  readonly norm?: Norm;
  readonly gathering: Gathering;
  readonly gatheredNorm?: Norm;
  readonly projections: readonly Projection[];
  /** Tensors of one value, which follow each input's output. */
  readonly scalars?: readonly string[];
}

export interface ProbeWeights {
  readonly spec: Probe;
  readonly query: Weight;
  readonly qkv: Linear;
  readonly out: Linear;
  readonly norm: NormWeights;
  readonly dense: DenseWeights;
}

export interface ReadoutWeights {
  readonly spec: Readout;
  readonly norm?: NormWeights;
  readonly probe?: ProbeWeights;
  readonly gatheredNorm?: NormWeights;
  readonly projections: readonly { readonly spec: Projection; readonly linear: Linear; readonly norm?: NormWeights }[];
}

/** A smaller matrix costs little in floats, and its error would reach the output with nothing to average it out. */
const LEAST_QUANTISED = 2 ** 24;

export function gatheredWidth(gathering: Gathering, hidden: number): number {
  if (gathering.kind === "pool") return gathering.modes.length * hidden;
  return gathering.kind === "squares" && !gathering.averaged ? gathering.side ** 2 * hidden : hidden;
}

/** The values in a row of output, without the scalars. */
export function readoutWidth({ gathering, projections }: Readout, hidden: number): number {
  return projections.at(-1)?.rows ?? gatheredWidth(gathering, hidden);
}

/** The rows of output for an input that has `rows` gathered. */
export function readoutRows({ gathering }: Readout, rows: number): number {
  if (gathering.kind === "each") return rows;
  return gathering.kind === "squares" ? rows / gathering.side ** 2 : 1;
}

function declareProjection(list: WeightList, name: string, spec: Projection, columns: number): Linear {
  const { module, rows, tensors, transposed } = spec;
  const { weight = `${module}.weight`, bias = `${module}.bias` } = tensors ?? {};
  const unquantised = rows * columns < LEAST_QUANTISED;
  return {
    matrix: list.add(name, "matrix", [{ tensor: weight, rows }], columns, { transposed, unquantised }),
    bias: spec.bias ? list.vector(`${name}.bias`, bias, rows) : undefined,
  };
}

function declareProbe(list: WeightList, spec: Probe, hidden: number): ProbeWeights {
  const module = `${spec.module}.attention`;
  const tensors = { weight: `${module}.in_proj_weight`, bias: `${module}.in_proj_bias` };
  return {
    spec,
    query: list.vector("probe", `${spec.module}.probe`, hidden, { anyShape: true }),
    qkv: declareProjection(list, "qkv", { module, rows: 3 * hidden, bias: true, tensors }, hidden),
    out: declareProjection(list, "out", { module: `${module}.out_proj`, rows: hidden, bias: true }, hidden),
    norm: declareNorm(list, "probe_norm", spec.norm, hidden),
    dense: declareDense(list, spec.dense, hidden),
  };
}

export function declareReadout(list: WeightList, spec: Readout, hidden: number): ReadoutWeights {
  const { norm, gathering, gatheredNorm, projections, scalars = [] } = spec;
  const width = gatheredWidth(gathering, hidden);
  for (const tensor of scalars) list.add(tensor, "table", [{ tensor, rows: 1 }], 1, { anyShape: true });
  return {
    spec,
    norm: norm && declareNorm(list, "norm", norm, hidden),
    probe: gathering.kind === "probe" ? declareProbe(list, gathering, hidden) : undefined,
    gatheredNorm: gatheredNorm && declareNorm(list, "gathered_norm", gatheredNorm, width),
    projections: projections.map((each, index) => ({
      spec: each,
      linear: declareProjection(list, `projection_${index}`, each, projections[index - 1]?.rows ?? width),
      norm: each.norm && declareNorm(list, `projection_${index}_norm`, each.norm, each.rows),
    })),
  };
}
