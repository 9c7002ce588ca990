// What a range of layers costs a node, in memory and in work.
import { DEVICES, type DeviceTraits } from "../devices.js";
import { invalid } from "../errors.js";
import { MIB } from "../format.js";
import { MAX_GATHERED_TOKENS, MAX_LOGIT_ROWS, MAX_STEP_TOKENS, maxAttentionCells } from "../step-limits.js";
import { sum } from "../sum.js";
import type { LayerRange } from "./layers.js";
import { layoutOf, type Storage } from "./layout.js";
import type { Model } from "./manifest.js";
import type { ModelSpec } from "./spec.js";
import { type Unit, unitsOf, type Weight, weightsOf } from "./weights.js";

/** Node.js, ONNX Runtime and gRPC with no model loaded. */
const PROCESS_BYTES = 160 * MIB;
/** The head runs for every generated token but for no prompt token, so it counts at a share between the two. */
const HEAD_SHARE = 0.5;
const DEFAULT_CONTEXT_TOKENS = 8192;
const MAX_POOL_CONTEXTS = 16;

export interface Footprint {
  readonly layers: number;
  /** The first layer's, as is `layerWork`. */
  readonly layerBytes: number;
  readonly embeddingBytes: number;
  readonly headBytes: number;
  /** The process and a largest step's intermediate tensors. */
  readonly scratchBytes: number;
  /** For one token in one layer. */
  readonly kvBytes: number;
  /** Multiply-adds for one token. */
  readonly layerWork: number;
  readonly headWork: number;
  /** Where only some layers have experts: what the first n layers take beyond n times the first one, by n. */
  readonly excess?: { readonly bytes: readonly number[]; readonly work: readonly number[] };
}

export function kvType({ quant, kernels }: Storage): "float32" | "float16" {
  return quant === "none" && kernels === "cpu" ? "float32" : "float16";
}

/** Multiply-adds for one token, which passes through only its own experts. */
export function workOf(spec: ModelSpec, unit: Unit): number {
  const rowsUsed = ({ rows, stack }: Weight): number =>
    stack ? (rows / stack.experts.count) * stack.experts.active : rows;
  return sum(weightsOf(spec, unit).map((weight) => rowsUsed(weight) * weight.columns));
}

/** On disk, after conversion: the whole model unless `units` are given. */
export function convertedBytes(
  model: Model,
  storage: Storage,
  units: readonly Unit[] = unitsOf(model.spec, { start: 0, end: model.spec.layers }),
): number {
  return sum(units.map((unit) => layoutOf(model, unit, storage).bytes));
}

/** The CPU kernel packs a copy of the scales and a sum for each block, and keeps the original scales mapped. */
export function loadedBytes(model: Model, unit: Unit, storage: Storage): number {
  const { bytes, slabs } = layoutOf(model, unit, storage);
  return storage.kernels === "gpu" ? bytes : bytes + 2 * sum(slabs.map(({ parts }) => parts[1]?.bytes ?? 0));
}

function excessOf(layers: number, cost: (layer: number) => number): number[] {
  const first = cost(0);
  const totals = [0];
  for (let layer = 0; layer < layers; layer++) totals.push(totals[layer] + cost(layer) - first);
  return totals;
}

function between(totals: readonly number[] | undefined, start: number, end: number): number {
  return totals ? totals[end] - totals[start] : 0;
}

export function footprintOf(model: Model, storage: Storage, contextTokens: number): Footprint {
  const { spec } = model;
  const { experts } = spec;
  const kvWidth = spec.kvHeads * spec.headDim;
  const routed = experts ? experts.active * (2 * spec.hidden + 3 * experts.intermediate) : 0;
  const activations = MAX_STEP_TOKENS * (8 * spec.hidden + Math.max(6 * spec.intermediate, routed));
  const attention = 2 * spec.heads * maxAttentionCells(contextTokens);
  const gathered = 3 * kvWidth * Math.max(contextTokens, MAX_GATHERED_TOKENS);
  return {
    layers: spec.layers,
    layerBytes: loadedBytes(model, 0, storage),
    // It stays on disk, but lookups are quick only while it is in the machine's own memory.
    embeddingBytes: storage.kernels === "gpu" ? 0 : layoutOf(model, "embedding", storage).bytes,
    headBytes: loadedBytes(model, "head", storage) + 3 * 4 * MAX_LOGIT_ROWS * spec.vocabulary,
    scratchBytes: PROCESS_BYTES + 4 * (activations + attention + gathered),
    kvBytes: 2 * kvWidth * (kvType(storage) === "float32" ? 4 : 2),
    layerWork: workOf(spec, 0),
    headWork: HEAD_SHARE * workOf(spec, "head"),
    ...(experts &&
      experts.layers.length < spec.layers && {
        excess: {
          bytes: excessOf(spec.layers, (layer) => loadedBytes(model, layer, storage)),
          work: excessOf(spec.layers, (layer) => workOf(spec, layer)),
        },
      }),
  };
}

export function rangeBytes(footprint: Footprint, { start, end }: LayerRange, kvTokens: number): number {
  return (
    footprint.scratchBytes +
    (end - start) * (footprint.layerBytes + footprint.kvBytes * kvTokens) +
    between(footprint.excess?.bytes, start, end) +
    (start === 0 ? footprint.embeddingBytes : 0) +
    (end === footprint.layers ? footprint.headBytes : 0)
  );
}

export function rangeWork(footprint: Footprint, { start, end }: LayerRange): number {
  return (
    (end - start) * footprint.layerWork +
    between(footprint.excess?.work, start, end) +
    (end === footprint.layers ? footprint.headWork : 0)
  );
}

/** The KV pool when the user names no size: one context, and half of the memory that is then left. */
export function poolTokensFor(footprint: Footprint, range: LayerRange, bytes: number, contextTokens: number): number {
  const spareBytes = Math.max(0, bytes - rangeBytes(footprint, range, contextTokens));
  const spareContexts = spareBytes / 2 / ((range.end - range.start) * footprint.kvBytes * contextTokens);
  return Math.floor(contextTokens * Math.min(MAX_POOL_CONTEXTS, 1 + spareContexts));
}

/** The pool must hold one whole context, or a request could be admitted that can never finish. */
export function chooseContext(spec: ModelSpec, asked: number | undefined, kvTokens: number | undefined): number {
  // A longer context would put short prompts on LongRoPE's long frequencies too, so that is left to the user.
  const unstretched = spec.rope?.long?.abovePositions ?? Infinity;
  if (asked === undefined)
    return Math.min(spec.maxPositions, DEFAULT_CONTEXT_TOKENS, unstretched, kvTokens ?? Infinity);
  if (asked > spec.maxPositions)
    throw invalid(`--context ${asked} is more than this model's ${spec.maxPositions} tokens`);
  if (kvTokens !== undefined && kvTokens < asked) {
    throw invalid(`--kv-tokens ${kvTokens} cannot hold one --context of ${asked} tokens`);
  }
  return asked;
}

/** The most tokens whose keys, for one layer, fit one of a device's buffers, less what rounding to pages may add. */
export function maxPoolTokens(footprint: Footprint, { maxBufferBytes }: DeviceTraits): number {
  return Math.floor(maxBufferBytes / (footprint.kvBytes / 2)) - 2 * DEVICES.cuda.pageTokens;
}
