// Encodes rows of float32 weights in the formats that shared/model/slab-formats.ts names.
import { ACTIVATION_LEVELS, KV_LEVELS, PAIR_LEVELS, rotate, rotationFor } from "../../shared/model/integer-levels.js";
import { BLOCK, type Format, type SlabFormat } from "../../shared/model/slab-formats.js";

/** Some whole rows of a slab, and where their encoding goes. It can be sent to another thread. */
export interface RowBlock {
  readonly slab: SlabFormat & { readonly rows: number; readonly columns: number };
  readonly values: Float32Array;
  /** Counted from the slab's first. */
  readonly firstRow: number;
  /** One for each of the slab's parts. */
  readonly parts: readonly Uint8Array[];
}

type Encoder = (block: RowBlock) => void;

export function floatsIn({ buffer, byteOffset, byteLength }: Uint8Array): Float32Array {
  return new Float32Array(buffer, byteOffset, byteLength / 4);
}

/** The smallest normal float16. A GPU may read a smaller scale as zero. */
const MIN_SCALE = 2 ** -14;

/** The value of largest magnitude, with its sign. */
function extreme(values: Float32Array, from: number, to: number): number {
  let low = 0;
  let high = 0;
  for (let i = from; i < to; i++) {
    const value = values[i];
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return -low > high ? low : high;
}

function level4(scaled: number): number {
  const level = (scaled + 64.5) | 0;
  return Math.max(56, Math.min(71, level)) - 64;
}

/** Where the largest weight may land on the 4-bit grid of -8 to 7. The first is plain rounding. */
const Q4_TARGETS = [-8, -7, -7.33, -7.67, -8.33, -8.67, 7, 7.4];
/** In a wide block it pays to clip the largest weight further, and fewer tries do as well. */
const WIDE_Q4_TARGETS = [-8, -8.5, -9];

/** Tries each target and returns the scale with the least squared error, as fitted by least squares. */
function searchScale4(values: Float32Array, from: number, to: number): number {
  const peak = extreme(values, from, to);
  let best = 0;
  let bestFit = 0;
  const targets = to - from > BLOCK ? WIDE_Q4_TARGETS : Q4_TARGETS;
  for (let target = 0; peak !== 0 && target < targets.length; target++) {
    const inverse = targets[target] / peak;
    let cross = 0;
    let squares = 0;
    for (let i = from; i < to; i++) {
      const level = level4(values[i] * inverse);
      cross += level * values[i];
      squares += level * level;
    }
    if ((cross * cross) / squares > bestFit) {
      bestFit = (cross * cross) / squares;
      best = cross / squares;
    }
  }
  return best;
}

/** Writes one block's levels at `at`, counted in values, and returns its scale. Padding is left at level zero. */
type BlockEncoder = (values: Float32Array, from: number, to: number, levels: Uint8Array, at: number) => number;

const block4: BlockEncoder = (values, from, to, levels, at) => {
  const scale = searchScale4(values, from, to);
  const inverse = scale === 0 ? 0 : 1 / scale;
  for (let i = from; i < to; i += 2) {
    const high = i + 1 < to ? level4(values[i + 1] * inverse) : 0;
    levels[(at + i - from) / 2] = (level4(values[i] * inverse) + 8) | ((high + 8) << 4);
  }
  return scale;
};

const block8: BlockEncoder = (values, from, to, levels, at) => {
  const scale = Math.max(MIN_SCALE, Math.abs(extreme(values, from, to)) / 127);
  const inverse = 1 / scale;
  for (let i = from; i < to; i++) levels[at + i - from] = values[i] * inverse + 128.5;
  return scale;
};

function blockwise(encodeBlock: BlockEncoder, zeroByte: number): Encoder {
  return ({ slab: { rows, columns, block: size }, values, firstRow, parts }) => {
    const levels = parts[0];
    const scales = floatsIn(parts[1]);
    const rowBytes = levels.length / rows;
    levels.fill(zeroByte, firstRow * rowBytes, (firstRow + values.length / columns) * rowBytes);
    let block = firstRow * Math.ceil(columns / size);
    for (let rowStart = 0; rowStart < values.length; rowStart += columns) {
      for (let from = rowStart; from < rowStart + columns; from += size, block++) {
        scales[block] = encodeBlock(values, from, Math.min(from + size, rowStart + columns), levels, block * size);
      }
    }
  };
}

/** Rows that are turned into columns together, so that each write fills a cache line. */
const ROWS_AT_ONCE = 64;

/** The least step at which each weight fits a byte, and each pair its limit even if both are rounded up. */
function rowStep(values: Float32Array, from: number, to: number): number {
  let pair = 0;
  for (let i = from; i < to; i += 2) {
    const together = Math.abs(values[i] + values[i + 1]);
    if (together > pair) pair = together;
  }
  return Math.max(Math.abs(extreme(values, from, to)) / 127, pair / (PAIR_LEVELS - 1));
}

const rows8: Encoder = ({ slab: { rows, columns }, values, firstRow, parts }) => {
  const levels = parts[0];
  const scales = floatsIn(parts[1]);
  const count = values.length / columns;
  // Rows that lay a power of two apart would all compete for a few lines of the cache.
  const stride = columns + 64;
  const byRow = new Int8Array(ROWS_AT_ONCE * stride);
  for (let first = 0; first < count; first += ROWS_AT_ONCE) {
    const together = Math.min(ROWS_AT_ONCE, count - first);
    for (let row = 0; row < together; row++) {
      const from = (first + row) * columns;
      const step = rowStep(values, from, from + columns);
      const inverse = step === 0 ? 0 : 1 / step;
      // It includes the step of the activations' levels.
      scales[firstRow + first + row] = step / ACTIVATION_LEVELS;
      for (let i = 0; i < columns; i++) byRow[row * stride + i] = ((values[from + i] * inverse + 128.5) | 0) - 128;
    }
    for (let i = 0; i < columns; i++) {
      const to = i * rows + firstRow + first;
      for (let row = 0; row < together; row++) levels[to + row] = byRow[row * stride + i];
    }
  }
};

const q4 = blockwise(block4, 0x88);

const rescored: Encoder = (block) => {
  const { slab, values, firstRow, parts } = block;
  const { columns } = slab;
  const levels = parts[2].subarray(firstRow * columns);
  const peaks = floatsIn(parts[3]).subarray(firstRow);
  q4(block);
  for (let from = 0; from < values.length; from += columns) {
    const peak = Math.abs(extreme(values, from, from + columns));
    const inverse = peak === 0 ? 0 : KV_LEVELS / peak;
    peaks[from / columns] = peak;
    for (let i = from; i < from + columns; i++) levels[i] = values[i] * inverse + KV_LEVELS + 0.5;
  }
};

const copy: Encoder = ({ slab, values, firstRow, parts }) => floatsIn(parts[0]).set(values, firstRow * slab.columns);

const ENCODERS: Record<Format, Encoder> = {
  vector: copy,
  float: copy,
  q8: blockwise(block8, 0x80),
  q4,
  rows8,
  rescored,
};

/** Overwrites the block's values. */
export function encodeRows(block: RowBlock): void {
  const { format, rotated, columns } = block.slab;
  if (rotated) rotate(block.values, rotationFor(columns));
  ENCODERS[format](block);
}
