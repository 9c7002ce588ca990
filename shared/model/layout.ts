// Where each weight lies in a unit's cache file. It follows from the model and the quantisation alone.
import { FLOAT_BYTES, type FloatType } from "../floats.js";
import { MIB } from "../format.js";
import { locate, type Model } from "./manifest.js";
import { type Unit, type Weight, weightsOf } from "./weights.js";

export const QUANTS = ["none", "int8", "int4"] as const;
export type Quant = (typeof QUANTS)[number];

/** Part of every cache path. Change it with any format below, or with how weights are rounded. */
export const KERNEL_LAYOUT = "nbits32";

/** Columns that share one scale. */
export const BLOCK = 32;
/** Bounds the memory that converting, and then packing, one matrix takes. */
const MAX_SLAB_BYTES = 64 * MIB;
const ALIGNMENT = 64;

const ELEMENT_BYTES = { float32: 4, uint8: 1 } as const;

interface PartShape {
  readonly type: keyof typeof ELEMENT_BYTES;
  readonly dims: readonly number[];
}

function blockwise(bits: number) {
  return (rows: number, columns: number): PartShape[] => [
    { type: "uint8", dims: [rows, Math.ceil(columns / BLOCK), (BLOCK * bits) / 8] },
    { type: "float32", dims: [rows, Math.ceil(columns / BLOCK)] },
  ];
}

/** The tensors that each format stores for a matrix. */
const FORMATS = {
  vector: (rows: number): PartShape[] => [{ type: "float32", dims: [rows] }],
  f32: (rows: number, columns: number): PartShape[] => [{ type: "float32", dims: [rows, columns] }],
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

function formatOf(weight: Weight, quant: Quant): Format {
  if (weight.kind === "vector") return "vector";
  if (quant === "none") return "f32";
  // The head's error reaches the logits with nothing after it to average it out.
  return quant === "int8" || weight.name === "lm_head" ? "q8" : "q4";
}

function bytesIn({ type, dims }: PartShape): number {
  return dims.reduce((bytes: number, size) => bytes * size, ELEMENT_BYTES[type]);
}

export function layoutOf({ spec, manifest }: Model, unit: Unit, quant: Quant): UnitLayout {
  const slabs: Slab[] = [];
  const tables: Table[] = [];
  let end = 0;
  function reserve(bytes: number): number {
    const offset = end;
    end += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return offset;
  }

  for (const weight of weightsOf(spec, unit)) {
    if (weight.kind === "table") {
      const { dtype } = locate(manifest, weight.sources[0].tensor);
      const rowBytes = weight.columns * FLOAT_BYTES[dtype];
      tables.push({ weight, dtype, rowBytes, offset: reserve(weight.rows * rowBytes) });
      continue;
    }
    const format = formatOf(weight, quant);
    const count = Math.ceil(bytesIn(FORMATS[format](weight.rows, weight.columns)[0]) / MAX_SLAB_BYTES);
    const slabRows = Math.ceil(weight.rows / count / ALIGNMENT) * ALIGNMENT;
    for (let firstRow = 0; firstRow < weight.rows; firstRow += slabRows) {
      const rows = Math.min(slabRows, weight.rows - firstRow);
      const shapes = FORMATS[format](rows, weight.columns);
      const parts = shapes.map((shape) => ({ ...shape, bytes: bytesIn(shape), offset: reserve(bytesIn(shape)) }));
      slabs.push({ weight, format, firstRow, rows, parts });
    }
  }
  return { unit, slabs, tables, bytes: end };
}
