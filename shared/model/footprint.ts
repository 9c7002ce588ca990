// What a range of layers costs a node, in memory and in work.
import { bufferBytesOf, DEVICES, type Device, type Kernels, STEP_LIMITS } from "../devices.js";
import { MIB } from "../format.js";
import { sum } from "../sum.js";
import { cacheCostsOf } from "./cache-cost.js";
import { RESCORED_LOGITS } from "./integer-levels.js";
import type { LayerRange } from "./layers.js";
import { layoutOf, type Storage } from "./layout.js";
import { locate, type Model } from "./manifest.js";
import { attentionsIn, blockScratch, passScratch } from "./parts/block.js";
import { tileRowsOf } from "./parts/tower.js";
import { fractionOf, leads } from "./portion.js";
import type { Slab } from "./slab-formats.js";
import { type ModelSpec, outputWidthOf, streamWidthOf } from "./spec.js";
import type { Weight } from "./weight-list.js";
import { allWeightsOf, towerUnitsOf, type Unit, unitsOf, weightsOf } from "./weights.js";

/** Node.js, ONNX Runtime and gRPC in a node's main process and one stage's worker, with no model loaded. */
const PROCESS_BYTES = 160 * MIB;
/** The head runs for every generated token but for no prompt token, so it counts at a share between the two. */
const HEAD_SHARE = 0.5;
/** CUDA dequantises a matrix of over twice this many rows in pieces of this many. */
const DEQUANTISED_ROWS = 32_768;
/** What ONNX Runtime keeps for one product of an expert that is run singly, and the branches that lead to it. */
const SINGLE_PRODUCT_BYTES = 128 * 1024;
const MAX_POOL_CONTEXTS = 16;

export interface BlockFootprint {
  readonly bytes: number;
  /** For one token. */
  readonly kvBytes: number;
  /** Multiply-adds for one token. */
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
  const sizes = allWeightsOf(spec).flatMap(({ sources, columns }) =>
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
export function sourceBytes({ spec, manifest }: Model, units: readonly Unit[] = unitsOf(spec)): number {
  // The share of each tensor's rows that is read. A slice reads only its own, except of an expert.
  const shares = new Map<string, number>();
  for (const { sources, stack } of units.flatMap((unit) => weightsOf(spec, unit))) {
    for (const { tensor, within } of sources) {
      shares.set(tensor, Math.min(1, (shares.get(tensor) ?? 0) + (stack ? 1 : fractionOf(within))));
    }
  }
  // Two tensors whose rows alternate have the same spans.
  const spanBytes = new Map<string, number>();
  for (const [tensor, share] of shares) {
    for (const { file, start, end } of locate(manifest, tensor).encoding.spans) {
      spanBytes.set(`${start} ${file}`, (end - start) * share);
    }
  }
  return Math.round(sum(spanBytes.values()));
}

/** On disk, after conversion: the whole model unless `units` are given. */
export function convertedBytes(model: Model, storage: Storage, units: readonly Unit[] = unitsOf(model.spec)): number {
  return sum(units.map((unit) => layoutOf(model, unit, storage).bytes));
}

/**
 * The memory that a unit takes once it is loaded. The CPU's kernels add a packed copy of the scales, and a sum for each
 * scale. The cache file's scales stay mapped but are never read again, so the system can drop them. They are counted
 * all the same, except for a checkpoint's own narrow blocks, where they would add a sixth.
 */
export function loadedBytes(model: Model, unit: Unit, storage: Storage): number {
  // A GPU's cache may have the unit as `gpu1`, which is never the smaller.
  if (storage.kernels === "gpu") return layoutOf(model, unit, { ...storage, kept: [unit] }).bytes;
  const { bytes, slabs } = layoutOf(model, unit, storage);
  const products = 2 * Math.max(0, ...slabs.map(({ weight: { stack } }) => (stack?.singly ? stack.experts : 0)));
  const scales = sum(slabs.map(({ parts, held }) => (held ? 1 : 2) * (parts[1]?.bytes ?? 0)));
  return bytes + scales + products * SINGLE_PRODUCT_BYTES;
}

function slabReadBytes({ weight: { stack }, format, rows, parts }: Slab): number {
  const sizes = parts.map(({ bytes }) => bytes);
  if (format !== "rescored") return sum(sizes) * (stack ? stack.active / stack.experts : 1);
  // All of the 4-bit copy, and the best rows of the 8-bit one.
  return sum(sizes.slice(0, 2)) + (sum(sizes.slice(2)) * Math.min(rows, RESCORED_LOGITS)) / rows;
}

/** The bytes of a unit that one token reads, on which a decode step's time depends. */
export function tokenReadBytes(model: Model, unit: Unit, storage: Storage): number {
  return sum(layoutOf(model, unit, storage).slabs.map(slabReadBytes));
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

/** The most tokens whose keys, for one layer, fit one of a device's buffers, less what rounding to pages may add. */
export function maxPoolTokens(footprint: Footprint, device: Device): number {
  const keyBytes = Math.max(...footprint.blocks.map(({ kvBytes }) => kvBytes)) / 2;
  return Math.floor(bufferBytesOf(device) / keyBytes) - 2 * DEVICES.cuda.pageTokens;
}
