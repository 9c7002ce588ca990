// Where each weight lies in a unit's cache file. It follows from the model and the quantisation alone.
import type { Kernels } from "../devices.js";
import { FLOAT_BYTES, type FloatType } from "../floats.js";
import { MIB } from "../format.js";
import { LEAST_ROTATION } from "./integer-levels.js";
import { locate, type Model } from "./manifest.js";
import type { ModelSpec } from "./spec.js";
import type { Weight } from "./weight-list.js";
import { type Unit, weightsOf } from "./weights.js";

export const QUANTS = ["none", "int8", "int4"] as const;
export type Quant = (typeof QUANTS)[number];

export const KV_CHOICES = ["auto", "int8", "float16"] as const;
export type KvChoice = (typeof KV_CHOICES)[number];

/** How a node stores weights and KV. */
export interface Storage {
  readonly quant: Quant;
  readonly kernels: Kernels;
  /** Default: auto. */
  readonly kvType?: KvChoice;
  /** Units that stay `cpu1` or `gpu1` whatever their size, because an earlier release left them so in the cache. */
  readonly kept?: readonly Unit[];
}

/** The end of a unit's file name. A new one goes with any change to a format, or to how its weights are rounded. */
export type LayoutName = "cpu1" | "cpu2" | "gpu1" | "gpu2";

/** From this many weights up, an 8-bit product takes so long that the operators which `rows8` adds to it pay. */
const LARGE_MATRIX = 2 ** 20;
/** Wide 4-bit blocks cost accuracy, which a model with a smaller hidden size than this cannot spare. */
const WIDE_HIDDEN = 2048;

function staysInFloats({ unquantised = false, delicate = false }: Weight, quant: Quant): boolean {
  return quant === "none" || unquantised || (delicate && quant === "int8");
}

/** Whether `cpu2` stores a weight for speed. It stores any other as `cpu1` does. */
function gainsFromCpu2({ hidden }: ModelSpec, weight: Weight, quant: Quant): boolean {
  const { kind, rows, columns, sensitiveFrom, stack, manyRows } = weight;
  if (kind !== "matrix" || staysInFloats(weight, quant) || !divides(weight, LEAST_ROTATION)) return false;
  if (quant === "int4" && sensitiveFrom !== 0) return hidden >= WIDE_HIDDEN;
  return !stack && (manyRows || rows * columns >= LARGE_MATRIX);
}

/** With blocks of 32, WebGPU may pick a shader for 8-bit experts that is wrong for every expert but the first. */
export const GPU_EXPERT_BLOCK = 64;

function hasWideGpuBlocks(weight: Weight, quant: Quant): boolean {
  return quant === "int8" && weight.stack !== undefined && divides(weight, GPU_EXPERT_BLOCK);
}

/**
 * Whether `gpu2` stores a weight differently from `gpu1`. In `gpu1` each slab's scales follow its values. In `gpu2` all
 * of a matrix's values come first, so that one operator can take its slabs together.
 */
function gainsFromGpu2(weight: Weight, quant: Quant): boolean {
  if (weight.stack) return hasWideGpuBlocks(weight, quant);
  const isCutUp = ({ format, start, end }: Section): boolean =>
    format !== "float" && slabCount(FORMATS[format](end - start, weight.columns, COMPUTE_TYPES.gpu, BLOCK)) > 1;
  return weight.kind === "matrix" && sectionsOf(weight, quant).some(isCutUp);
}

export function layoutNameOf(spec: ModelSpec, unit: Unit, { quant, kernels, kept }: Storage): LayoutName {
  const gains = (weight: Weight): boolean =>
    kernels === "gpu" ? gainsFromGpu2(weight, quant) : gainsFromCpu2(spec, weight, quant);
  return !kept?.includes(unit) && weightsOf(spec, unit).some(gains) ? `${kernels}2` : `${kernels}1`;
}

/** How a node tells the gateway that its cache has a model's layers as `cpu1`. */
export function keptModelName(fingerprint: string, quant: string): string {
  return `${fingerprint}.${quant}`;
}

/** The type that products are computed in. */
export const COMPUTE_TYPES = { cpu: "float32", gpu: "float16" } as const;
type ComputeType = (typeof COMPUTE_TYPES)[Kernels];

/** The fewest columns that share one scale. */
export const BLOCK = 32;
/** The CPU's kernels spend much of their time on scales, so they share one more widely. */
const WIDE_BLOCKS = [128, 64];
/** Bounds the memory that converting and packing one matrix takes, and keeps it within any GPU's buffer limit. */
const MAX_SLAB_BYTES = 64 * MIB;
const ALIGNMENT = 64;

const ELEMENT_BYTES = { float32: 4, float16: 2, uint8: 1, int8: 1 } as const;

interface PartShape {
  readonly type: keyof typeof ELEMENT_BYTES;
  readonly dims: readonly number[];
}

function blockwise(bits: number) {
  return (rows: number, columns: number, type: ComputeType, block: number): PartShape[] => [
    { type: "uint8", dims: [rows, Math.ceil(columns / block), (block * bits) / 8] },
    { type, dims: [rows, Math.ceil(columns / block)] },
  ];
}

/** The tensors that each format stores for a matrix. */
const FORMATS = {
  vector: (rows: number): PartShape[] => [{ type: "float32", dims: [rows] }],
  float: (rows: number, columns: number, type: ComputeType): PartShape[] => [{ type, dims: [rows, columns] }],
  q8: blockwise(8),
  q4: blockwise(4),
  /** Column by column, as the integer product takes it, with a scale for each row. */
  rows8: (rows: number, columns: number): PartShape[] => [
    { type: "int8", dims: [columns, rows] },
    { type: "float32", dims: [rows] },
  ],
  /** A head as `q4`, and again in bytes with a scale for each row. Of those, a token reads only its best rows. */
  rescored: (rows: number, columns: number, type: ComputeType, block: number): PartShape[] => [
    ...blockwise(4)(rows, columns, type, block),
    { type: "uint8", dims: [rows, columns] },
    { type: "float32", dims: [rows] },
  ],
};
export type Format = keyof typeof FORMATS;

export interface Part extends PartShape {
  readonly offset: number;
  readonly bytes: number;
}

interface Encoding {
  readonly format: Format;
  /** Columns that share one scale, in a format that has blocks. */
  readonly block: number;
  /** Whether the rows are rotated, so that the input must be too. All the slabs of a weight agree. */
  readonly rotated: boolean;
}

/** Consecutive rows of a weight, converted and multiplied as one piece. */
export interface Slab extends Encoding {
  readonly weight: Weight;
  readonly firstRow: number;
  readonly rows: number;
  readonly parts: readonly Part[];
}

/** An embedding table, kept as the checkpoint stores it. */
export interface Table {
  readonly weight: Weight;
  readonly dtype: FloatType;
  readonly offset: number;
  readonly rowBytes: number;
}

export interface UnitLayout {
  readonly unit: Unit;
  readonly slabs: readonly Slab[];
  readonly tables: readonly Table[];
  readonly bytes: number;
}

/** A run of a weight's rows that have one format. */
interface Section {
  readonly format: Format;
  readonly start: number;
  readonly end: number;
}

function sectionsOf(weight: Weight, quant: Quant): Section[] {
  const { kind, rows, sensitiveFrom = rows } = weight;
  if (kind === "vector") return [{ format: "vector", start: 0, end: rows }];
  if (staysInFloats(weight, quant)) return [{ format: "float", start: 0, end: rows }];
  if (quant === "int8") return [{ format: "q8", start: 0, end: rows }];
  return [
    { format: "q4", start: 0, end: sensitiveFrom },
    { format: "q8", start: sensitiveFrom, end: rows },
  ];
}

function bytesIn({ type, dims }: PartShape): number {
  return dims.reduce((bytes: number, size) => bytes * size, ELEMENT_BYTES[type]);
}

function slabCount(shapes: readonly PartShape[]): number {
  return Math.ceil(Math.max(...shapes.map(bytesIn)) / MAX_SLAB_BYTES);
}

/** The experts' operator takes [experts, rows, values], with a row's blocks run together. */
function byExpert({ type, dims: [rows, ...rest] }: PartShape, experts: number): PartShape {
  return { type, dims: [experts, rows / experts, rest.reduce((length, size) => length * size)] };
}

/** One operator takes both of the experts' matrices, each whole, with one block size and no padding. */
function divides({ stack, columns }: Weight, block: number): boolean {
  return (stack?.widths ?? [columns]).every((width) => width % block === 0);
}

function widestBlock(weight: Weight): number {
  return WIDE_BLOCKS.find((columns) => divides(weight, columns)) ?? BLOCK;
}

function fastEncoding(weight: Weight, format: Format, bytesFormat: Format): Encoding {
  // The experts' operator has no place to rotate what passes between its two products.
  return { format: format === "q8" ? bytesFormat : format, block: widestBlock(weight), rotated: !weight.stack };
}

function plainEncoding(weight: Weight, format: Format, name: LayoutName, storage: Storage, unit: Unit): Encoding {
  const { kernels, quant } = storage;
  if (name === "gpu2" && hasWideGpuBlocks(weight, quant)) return { format, block: GPU_EXPERT_BLOCK, rotated: false };
  // The head's error reaches the logits with nothing after it to average it out.
  const widens = kernels === "cpu" && format === "q8" && unit !== "head";
  return { format, block: widens ? widestBlock(weight) : BLOCK, rotated: false };
}

export function layoutOf({ spec, manifest }: Model, unit: Unit, storage: Storage): UnitLayout {
  const { quant, kernels } = storage;
  const name = layoutNameOf(spec, unit, storage);
  const type = COMPUTE_TYPES[kernels];
  const rescored = unit === "head" && spec.output.kind === "logits" && quant === "int4" && spec.hidden >= WIDE_HIDDEN;
  const slabs: Slab[] = [];
  const tables: Table[] = [];
  let size = 0;
  function reserve(bytes: number): number {
    const offset = size;
    size += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return offset;
  }

  for (const weight of weightsOf(spec, unit)) {
    if (weight.kind === "table") {
      const { dtype } = locate(manifest, weight.sources[0].tensor);
      const rowBytes = weight.columns * FLOAT_BYTES[dtype];
      tables.push({ weight, dtype, rowBytes, offset: reserve(weight.rows * rowBytes) });
      continue;
    }
    const { stack } = weight;
    const fast = name === "cpu2" && gainsFromCpu2(spec, weight, quant);
    for (const section of sectionsOf(weight, stack && !divides(weight, BLOCK) ? "none" : quant)) {
      const { start, end } = section;
      const { format, block, rotated } = fast
        ? fastEncoding(weight, section.format, rescored ? "rescored" : "rows8")
        : plainEncoding(weight, section.format, name, storage, unit);
      const shapesOf = (rows: number): PartShape[] =>
        FORMATS[format](rows, weight.columns, type, block).map((shape) =>
          stack ? byExpert(shape, stack.experts) : shape,
        );
      const count = stack ? 1 : slabCount(shapesOf(end - start));
      const slabRows = Math.ceil((end - start) / count / ALIGNMENT) * ALIGNMENT;
      const wholes = name === "gpu2" ? shapesOf(end - start).map((shape) => reserve(bytesIn(shape))) : undefined;
      for (let firstRow = start; firstRow < end; firstRow += slabRows) {
        const rows = Math.min(slabRows, end - firstRow);
        const before = shapesOf(firstRow - start).map(bytesIn);
        const parts = shapesOf(rows).map((shape, index) => ({
          ...shape,
          bytes: bytesIn(shape),
          offset: wholes ? wholes[index] + before[index] : reserve(bytesIn(shape)),
        }));
        slabs.push({ weight, format, block, rotated, firstRow, rows, parts });
      }
    }
  }
  return { unit, slabs, tables, bytes: size };
}
