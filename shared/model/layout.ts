// Where each weight lies in a unit's cache file. It follows from the model and the quantisation alone.
import type { Kernels } from "../devices.js";
import { FLOAT_BYTES, type FloatType } from "../floats.js";
import { MIB } from "../format.js";
import { locate, type Model } from "./manifest.js";
import type { Weight } from "./weight-list.js";
import { type Unit, weightsOf } from "./weights.js";

export const QUANTS = ["none", "int8", "int4"] as const;
export type Quant = (typeof QUANTS)[number];

/** How a node stores weights. */
export interface Storage {
  readonly quant: Quant;
  readonly kernels: Kernels;
}

/** Part of every cache path. Change one with any of its formats, or with how its weights are rounded. */
export const LAYOUT_NAMES: Record<Kernels, string> = { cpu: "cpu1", gpu: "gpu1" };

/** The type that products are computed in. */
export const COMPUTE_TYPES = { cpu: "float32", gpu: "float16" } as const;
type ComputeType = (typeof COMPUTE_TYPES)[Kernels];

/** Columns that share one scale: always at 4 bits and on GPUs, and at the least otherwise. */
export const BLOCK = 32;
/** The CPU's 8-bit kernel spends much of its time on scales, and 8 bits lose little by sharing one more widely. */
const WIDE_BLOCKS = [128, 64];
/** Bounds the memory that converting and packing one matrix takes, and keeps it within any GPU's buffer limit. */
const MAX_SLAB_BYTES = 64 * MIB;
const ALIGNMENT = 64;

const ELEMENT_BYTES = { float32: 4, float16: 2, uint8: 1 } as const;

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
};
export type Format = keyof typeof FORMATS;

export interface Part extends PartShape {
  readonly offset: number;
  readonly bytes: number;
}

/** Consecutive rows of a weight, converted and multiplied as one piece. */
export interface Slab {
  readonly weight: Weight;
  readonly format: Format;
  /** Columns that share one scale. */
  readonly block: number;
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

/** A weight's rows, in runs of one format. */
function sectionsOf(
  { kind, rows, unquantised, sensitiveFrom = rows }: Weight,
  quant: Quant,
): { format: Format; start: number; end: number }[] {
  if (kind === "vector") return [{ format: "vector", start: 0, end: rows }];
  if (quant === "none" || unquantised) return [{ format: "float", start: 0, end: rows }];
  if (quant === "int8") return [{ format: "q8", start: 0, end: rows }];
  return [
    { format: "q4", start: 0, end: sensitiveFrom },
    { format: "q8", start: sensitiveFrom, end: rows },
  ];
}

function bytesIn({ type, dims }: PartShape): number {
  return dims.reduce((bytes: number, size) => bytes * size, ELEMENT_BYTES[type]);
}

/** The experts' operator takes [experts, rows, values], with a row's blocks run together. */
function byExpert({ type, dims: [rows, ...rest] }: PartShape, experts: number): PartShape {
  return { type, dims: [experts, rows / experts, rest.reduce((length, size) => length * size)] };
}

export function layoutOf({ spec, manifest }: Model, unit: Unit, { quant, kernels }: Storage): UnitLayout {
  const type = COMPUTE_TYPES[kernels];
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
    // One operator takes both of the experts' matrices, each whole, with one block size and no padding.
    const widths = stack?.widths ?? [weight.columns];
    const divides = (block: number): boolean => widths.every((width) => width % block === 0);
    for (const { format, start, end } of sectionsOf(weight, stack && !divides(BLOCK) ? "none" : quant)) {
      // The head's error reaches the logits with nothing after it to average it out.
      const widens = format === "q8" && kernels === "cpu" && unit !== "head";
      const block = WIDE_BLOCKS.find((columns) => widens && divides(columns)) ?? BLOCK;
      const shapesOf = (rows: number): PartShape[] =>
        FORMATS[format](rows, weight.columns, type, block).map((shape) =>
          stack ? byExpert(shape, stack.experts) : shape,
        );
      const count = stack ? 1 : Math.ceil(bytesIn(shapesOf(end - start)[0]) / MAX_SLAB_BYTES);
      const slabRows = Math.ceil((end - start) / count / ALIGNMENT) * ALIGNMENT;
      for (let firstRow = start; firstRow < end; firstRow += slabRows) {
        const rows = Math.min(slabRows, end - firstRow);
        const parts = shapesOf(rows).map((shape) => ({
          ...shape,
          bytes: bytesIn(shape),
          offset: reserve(bytesIn(shape)),
        }));
        slabs.push({ weight, format, block, firstRow, rows, parts });
      }
    }
  }
  return { unit, slabs, tables, bytes: size };
}
