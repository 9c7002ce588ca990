// What nearly every quantised format comes down to: each value is scale × (level − zero) + offset.

/** The form that a tensor's levels take. */
export interface Grid {
  /** A level is an unsigned integer of this many bits, 8 at most. */
  readonly bits: number;
  /** The consecutive columns that share a scale. It divides a row. */
  readonly block: number;
  /** The zero point: the level whose value is 0, unless each block has its own. */
  readonly zero: number | "per-block";
  /** Whether each block has an offset. Then its zero is not per block. */
  readonly offsets?: boolean;
  /** Whether the columns are in an order of the tensor's own. */
  readonly reordered?: boolean;
}

/** Some whole rows. */
export interface Levels {
  readonly grid: Grid;
  readonly levels: Uint8Array;
  readonly scales: Float32Array;
  /** Each block's zero or offset, where the grid has one. */
  readonly shifts: Float32Array;
  /** With a reordered grid, the true column of each of a row's levels. */
  readonly order?: Int32Array;
}

export function emptyLevels(values: number, grid: Grid): Levels {
  const blocks = values / grid.block;
  return { grid, levels: new Uint8Array(values), scales: new Float32Array(blocks), shifts: new Float32Array(blocks) };
}

function restoreColumns(values: Float32Array, order: Int32Array): void {
  for (let start = 0; start < values.length; start += order.length) {
    const row = values.slice(start, start + order.length);
    for (let i = 0; i < order.length; i++) values[start + order[i]] = row[i];
  }
}

/** Writes to the start of `into`. It rounds to float32 after each operation, as the formats' own code does. */
export function dequantise({ grid, levels, scales, shifts, order }: Levels, into?: Float32Array): Float32Array {
  const values = into ? into.subarray(0, levels.length) : new Float32Array(levels.length);
  for (let block = 0; block < scales.length; block++) {
    const scale = scales[block];
    const zero = grid.zero === "per-block" ? shifts[block] : grid.zero;
    const offset = grid.offsets ? shifts[block] : 0;
    const end = (block + 1) * grid.block;
    for (let i = block * grid.block; i < end; i++) values[i] = Math.fround(scale * (levels[i] - zero)) + offset;
  }
  if (order) restoreColumns(values, order);
  return values;
}
