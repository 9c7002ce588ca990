// The tensors that a cache file holds for some rows of a weight, in each format.
import type { Kernels } from "../devices.js";
import type { HeldGrid } from "./file-grids.js";
import type { Weight } from "./weight-list.js";

/** The type that products are computed in. */
export const COMPUTE_TYPES = { cpu: "float32", gpu: "float16" } as const;
type ComputeType = (typeof COMPUTE_TYPES)[Kernels];

/** The fewest columns that share one scale, when Ringlet does the rounding. */
export const BLOCK = 32;
/** On the CPU, the offsets that share one scale. */
export const OFFSETS_BLOCK = 32;

const ELEMENT_BYTES = { float32: 4, float16: 2, uint8: 1, int8: 1, int32: 4 } as const;

export interface PartShape {
  readonly type: keyof typeof ELEMENT_BYTES;
  readonly dims: readonly number[];
}

export interface Part extends PartShape {
  readonly offset: number;
  readonly bytes: number;
}

export function bytesIn({ type, dims }: PartShape): number {
  return dims.reduce((bytes: number, size) => bytes * size, ELEMENT_BYTES[type]);
}

function blockwise(bits: number) {
  return (rows: number, columns: number, type: ComputeType, block: number): PartShape[] => [
    { type: "uint8", dims: [rows, Math.ceil(columns / block), (block * bits) / 8] },
    { type, dims: [rows, Math.ceil(columns / block)] },
  ];
}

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

export interface SlabFormat {
  readonly format: Format;
  /** Columns that share one scale, in a format that has blocks. */
  readonly block: number;
  /** Whether the rows are rotated, so that the input must be too. */
  readonly rotated: boolean;
  /** Set when the levels and scales are the checkpoint's own. Its zeros or offsets follow them. */
  readonly held?: HeldGrid;
}

/** Consecutive rows of a weight, converted and multiplied as one piece. */
export interface Slab extends SlabFormat {
  readonly weight: Weight;
  readonly firstRow: number;
  readonly rows: number;
  readonly parts: readonly Part[];
  /** The input's column for each of the slab's, where they differ. */
  readonly order?: Part;
}

/**
 * The kernels take no offsets, so those are a matrix of their own, with a column for each block. As float32 it would
 * add a sixth to what a CPU reads for a token.
 */
function shiftShapes({ shift, bits }: HeldGrid, rows: number, blocks: number, kernels: Kernels): PartShape[] {
  if (!shift) return [];
  if (shift === "zeros") return [{ type: "uint8", dims: [rows, Math.ceil((blocks * bits) / 8)] }];
  return FORMATS[kernels === "cpu" ? "q8" : "float"](rows, blocks, COMPUTE_TYPES[kernels], OFFSETS_BLOCK);
}

/** The experts' operator takes [experts, rows, values], with a row's blocks run together. */
function byExpert({ type, dims: [rows, ...rest] }: PartShape, experts: number): PartShape {
  return { type, dims: [experts, rows / experts, rest.reduce((length, size) => length * size)] };
}

export function partShapesOf(
  { columns, stack }: Weight,
  { format, block, held }: Omit<SlabFormat, "rotated">,
  rows: number,
  kernels: Kernels,
): PartShape[] {
  const shapes = [
    ...FORMATS[format](rows, columns, COMPUTE_TYPES[kernels], block),
    ...(held ? shiftShapes(held, rows, columns / block, kernels) : []),
  ];
  return stack ? shapes.map((shape) => byExpert(shape, stack.experts)) : shapes;
}
