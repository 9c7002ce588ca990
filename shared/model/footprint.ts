// What a range of layers costs a node, in memory and in work.
import { bufferBytesOf, DEVICES, type Device, type Kernels, STEP_LIMITS } from "../devices.js";
import { invalid } from "../errors.js";
import { MIB } from "../format.js";
import { sum } from "../sum.js";
import { cacheCostsOf } from "./cache-cost.js";
import type { LayerRange } from "./layers.js";
import { layoutOf, type Storage } from "./layout.js";
import { locate, type Model } from "./manifest.js";
import { attentionsIn, blockScratch, passScratch } from "./parts/block.js";
import { tileRowsOf } from "./parts/tower.js";
import { fractionOf, leads } from "./portion.js";
import { type ModelSpec, outputWidthOf, streamWidthOf } from "./spec.js";
import type { Weight } from "./weight-list.js";
import { towerUnitsOf, type Unit, unitsOf, weightsOf } from "./weights.js";

/** Node.js, ONNX Runtime and gRPC in a node's main process and one stage's worker, with no model loaded. */
const PROCESS_BYTES = 160 * MIB;
/** The head runs for every generated token but for no prompt token, so it counts at a share between the two. */
const HEAD_SHARE = 0.5;
/** CUDA dequantises a matrix of over twice this many rows in pieces of this many. */
const DEQUANTISED_ROWS = 32_768;
/** What ONNX Runtime keeps for one product of an expert that is run singly, and the branches that lead to it. */
const SINGLE_PRODUCT_BYTES = 128 * 1024;
const LEAST_DEFAULT_CONTEXT_TOKENS = 8192;
const MAX_POOL_CONTEXTS = 16;

export interface BlockFootprint {
  readonly bytes: number;
  /** For one token, as is `work`. */
  readonly kvBytes: number;
  /** Multiply-adds. */
  readonly work: number;
}

export interface Footprint {
  readonly layers: number;
  readonly blocks: readonly BlockFootprint[];
  readonly embeddingBytes: number;
  readonly headBytes: number;
  readonly headWork: number;
  /** The processes and a largest step's intermediate tensors. */
  readonly scratchBytes: number;
}

/** A model with experts has tens of thousands of tensors, and clients ask often. */
const parameterCounts = new WeakMap<ModelSpec, number>();

export function parametersOf(spec: ModelSpec): number {
  const known = parameterCounts.get(spec);
  if (known !== undefined) return known;
  const weights = unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) => weightsOf(spec, unit));
  const sizes = weights.flatMap(({ sources, columns }) =>
    sources.map(({ tensor, rows }) => [tensor, rows * columns] as const),
  );
  // A tied head is declared twice.
  const count = sum([...new Map(sizes).values()]);
  parameterCounts.set(spec, count);
  return count;
}

/** Multiply-adds for one token, which passes through only its own experts. */
export function workOf(spec: ModelSpec, unit: Unit): number {
  const rowsUsed = ({ rows, stack }: Weight): number => (stack ? (rows / stack.experts) * stack.active : rows);
  return sum(weightsOf(spec, unit).map((weight) => rowsUsed(weight) * weight.columns));
}

/** Multiply-adds for one tile, in these layers' share of the tower. */
export function tileWorkOf(spec: ModelSpec, layers: LayerRange): number {
  if (!spec.tower) return 0;
  const rows = tileRowsOf(spec.tower);
  const attention = 2 * rows * spec.tower.hidden;
  return rows * sum(towerUnitsOf(spec, layers).map((unit) => workOf(spec, unit) + attention));
}

/** The bytes of the checkpoint that `units` are made from: the whole model unless they are given. */
export function sourceBytes(
  { spec, manifest }: Model,
  units: readonly Unit[] = unitsOf(spec, { start: 0, end: spec.layers }),
): number {
  const sources = units
    .flatMap((unit) => weightsOf(spec, unit))
    // A slice reads whole rows, and an expert's every row.
    .flatMap(({ sources, stack }) =>
      sources.map(({ tensor, within }) => ({ tensor, read: stack ? undefined : within })),
    );
  const spans = sources.flatMap(({ tensor, read }) =>
    locate(manifest, tensor).encoding.spans.map(
      ({ file, start, end }) => [`${start} ${read?.start} ${file}`, (end - start) * fractionOf(read)] as const,
    ),
  );
  // A tied head and two tensors whose rows alternate have the same bytes.
  return Math.round(sum([...new Map(spans).values()]));
}

/** On disk, after conversion: the whole model unless `units` are given. */
export function convertedBytes(
  model: Model,
  storage: Storage,
  units: readonly Unit[] = unitsOf(model.spec, { start: 0, end: model.spec.layers }),
): number {
  return sum(units.map((unit) => layoutOf(model, unit, storage).bytes));
}

/**
 * The CPU's kernels pack a copy of the scales and a sum for each, and keep the original scales mapped. Those are never
 * read again, so the system can drop them. They are left out for a file's own narrow blocks, where they would add a sixth.
 */
export function loadedBytes(model: Model, unit: Unit, storage: Storage): number {
  // A GPU's cache may have the unit as `gpu1`, which is never the smaller.
  if (storage.kernels === "gpu") return layoutOf(model, unit, { ...storage, kept: [unit] }).bytes;
  const { bytes, slabs } = layoutOf(model, unit, storage);
  const products = 2 * Math.max(0, ...slabs.map(({ weight: { stack } }) => (stack?.singly ? stack.experts : 0)));
  const scales = sum(slabs.map(({ parts, held }) => (held ? 1 : 2) * (parts[1]?.bytes ?? 0)));
  return bytes + scales + products * SINGLE_PRODUCT_BYTES;
}

/** The bytes of a unit that one token reads, on which a decode step's time depends. */
export function tokenReadBytes(model: Model, unit: Unit, storage: Storage): number {
  const bytes = layoutOf(model, unit, storage).slabs.map(({ weight: { stack }, format, parts }) => {
    const read = format === "rescored" ? parts.slice(0, 2) : parts;
    return sum(read.map((part) => part.bytes)) * (stack ? stack.active / stack.experts : 1);
  });
  return sum(bytes);
}

/** For more than a few tokens, CUDA turns a quantised matrix into float16 before it multiplies. */
function dequantisedBytes(spec: ModelSpec, { quant, kernels }: Storage): number {
  if (kernels === "cpu" || quant === "none") return 0;
  const units: Unit[] = [0, spec.layers - 1, "head"];
  const matrices = units.flatMap((unit) => weightsOf(spec, unit)).filter(({ stack }) => !stack);
  const atOnce = (rows: number): number => (rows > 2 * DEQUANTISED_ROWS ? DEQUANTISED_ROWS : rows);
  return 2 * Math.max(...matrices.map(({ rows, columns }) => atOnce(rows) * columns));
}

/** A GPU holds whole tables. The CPU maps them, and reads only the rows of positions that are reached. */
function ropeBytes(spec: ModelSpec, kernels: Kernels, contextTokens: number): number {
  if (kernels === "cpu") return 0;
  const pairs = new Map(attentionsIn(spec.blocks).map(({ rope }) => [rope?.name, rope?.frequencies.length ?? 0]));
  return 4 * contextTokens * sum([...pairs.values()]);
}

/** The footprint at any context. The weights, which take long to count, are counted once. */
export function footprintsOf(model: Model, storage: Storage): (contextTokens: number) => Footprint {
  const { spec } = model;
  const { kernels } = storage;
  const { tower, encoder } = spec;
  const limits = STEP_LIMITS[kernels];
  const unitsAt = (layer: number): Unit[] => [layer, ...towerUnitsOf(spec, { start: layer, end: layer + 1 })];
  const weights = spec.blocks.map((_, layer) => ({
    bytes: sum(unitsAt(layer).map((unit) => loadedBytes(model, unit, storage))),
    work: workOf(spec, layer),
  }));
  const ends = {
    // It stays on disk, but lookups are quick only while it is in the machine's own memory.
    embeddingBytes: kernels === "gpu" || !leads(spec.slice) ? 0 : layoutOf(model, "embedding", storage).bytes,
    headBytes: loadedBytes(model, "head", storage) + 3 * 4 * limits.logitRows * outputWidthOf(spec),
    headWork: HEAD_SHARE * workOf(spec, "head"),
  };
  // A tower has a session, and so scratch, of its own.
  const towerFloats = tower ? passScratch(tower.blocks[0], tower.hidden, kernels, tileRowsOf(tower)) : 0;
  const carriedFloats = 4 * limits.stepTokens * (streamWidthOf(spec) - spec.hidden);
  const steadyBytes = PROCESS_BYTES + 4 * (towerFloats + carriedFloats) + dequantisedBytes(spec, storage);
  const scratchOf = encoder ? passScratch : blockScratch;
  return (contextTokens) => {
    // Blocks run one at a time, so the largest sets the scratch.
    const textFloats = Math.max(...spec.blocks.map((block) => scratchOf(block, spec.hidden, kernels, contextTokens)));
    return {
      ...ends,
      layers: spec.layers,
      blocks: cacheCostsOf(spec, storage, contextTokens).map(({ fixedBytes, tokenBytes }, layer) => ({
        bytes: fixedBytes + weights[layer].bytes,
        kvBytes: tokenBytes,
        work: weights[layer].work,
      })),
      scratchBytes: steadyBytes + 4 * textFloats + ropeBytes(spec, kernels, contextTokens),
    };
  };
}

export function footprintOf(model: Model, storage: Storage, contextTokens: number): Footprint {
  return footprintsOf(model, storage)(contextTokens);
}

function sumOver({ blocks }: Footprint, { start, end }: LayerRange, cost: (block: BlockFootprint) => number): number {
  let total = 0;
  for (let layer = start; layer < end; layer++) total += cost(blocks[layer]);
  return total;
}

export function rangeBytes(footprint: Footprint, range: LayerRange, kvTokens: number): number {
  return (
    footprint.scratchBytes +
    sumOver(footprint, range, ({ bytes, kvBytes }) => bytes + kvBytes * kvTokens) +
    (range.start === 0 ? footprint.embeddingBytes : 0) +
    (range.end === footprint.layers ? footprint.headBytes : 0)
  );
}

/** For one token. */
export function rangeKvBytes(footprint: Footprint, range: LayerRange): number {
  return sumOver(footprint, range, ({ kvBytes }) => kvBytes);
}

export function rangeWork(footprint: Footprint, range: LayerRange): number {
  return sumOver(footprint, range, ({ work }) => work) + (range.end === footprint.layers ? footprint.headWork : 0);
}

/** The KV pool when the user names no size: one context, and `spareShare` of the memory that is then left. */
export function poolTokensFor(
  footprint: Footprint,
  range: LayerRange,
  bytes: number,
  contextTokens: number,
  spareShare = 0.5,
): number {
  if (rangeKvBytes(footprint, range) === 0) return contextTokens;
  const spareBytes = Math.max(0, bytes - rangeBytes(footprint, range, contextTokens));
  const spareContexts = (spareBytes * spareShare) / (rangeKvBytes(footprint, range) * contextTokens);
  return Math.floor(contextTokens * Math.min(MAX_POOL_CONTEXTS, 1 + spareContexts));
}

/** What the user called two settings: flags, or fields of a file or a request. */
export interface ContextLabels {
  readonly context: string;
  readonly kvTokens: string;
}

/** A longer context would put short prompts on LongRoPE's long frequencies too, so that is left to the user. */
export function longestDefaultContext(spec: ModelSpec): number {
  const ropes = attentionsIn(spec.blocks).map(({ rope }) => rope?.long?.abovePositions ?? Infinity);
  return Math.min(spec.maxPositions, ...ropes);
}

/**
 * With none asked for, it is the least that a ring serves. The pool must hold one whole context, or a request could be
 * admitted that can never finish.
 */
export function chooseContext(
  spec: ModelSpec,
  asked: number | undefined,
  kvTokens: number | undefined,
  labels: ContextLabels,
): number {
  if (asked === undefined)
    return Math.min(longestDefaultContext(spec), LEAST_DEFAULT_CONTEXT_TOKENS, kvTokens ?? Infinity);
  if (asked > spec.maxPositions)
    throw invalid(`${labels.context} ${asked} is more than this model's ${spec.maxPositions} tokens`);
  if (kvTokens !== undefined && kvTokens < asked) {
    throw invalid(`${labels.kvTokens} ${kvTokens} cannot hold one ${labels.context} of ${asked} tokens`);
  }
  return asked;
}

/** The most tokens whose keys, for one layer, fit one of a device's buffers, less what rounding to pages may add. */
export function maxPoolTokens(footprint: Footprint, device: Device): number {
  const keyBytes = Math.max(...footprint.blocks.map(({ kvBytes }) => kvBytes)) / 2;
  return Math.floor(bufferBytesOf(device) / keyBytes) - 2 * DEVICES.cuda.pageTokens;
}
