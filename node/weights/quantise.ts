// Encodes rows of float32 weights in the formats that shared/model/layout.ts names.
import type { Format, Slab } from "../../shared/model/layout.js";

/** Writes `values`, whole rows starting at the slab's row `firstRow`, into one buffer for each of its parts. */
type Encoder = (slab: Slab, values: Float32Array, firstRow: number, parts: readonly ArrayBuffer[]) => void;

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

/** Tries each target and returns the scale with the least squared error, as fitted by least squares. */
function searchScale4(values: Float32Array, from: number, to: number): number {
  const peak = extreme(values, from, to);
  let best = 0;
  let bestFit = 0;
  for (let target = 0; peak !== 0 && target < Q4_TARGETS.length; target++) {
    const inverse = Q4_TARGETS[target] / peak;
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
  return ({ weight: { columns }, block: size }, values, firstRow, parts) => {
    const levels = new Uint8Array(parts[0]);
    const scales = new Float32Array(parts[1]);
    if (firstRow === 0) levels.fill(zeroByte);
    let block = firstRow * Math.ceil(columns / size);
    for (let rowStart = 0; rowStart < values.length; rowStart += columns) {
      for (let from = rowStart; from < rowStart + columns; from += size, block++) {
        scales[block] = encodeBlock(values, from, Math.min(from + size, rowStart + columns), levels, block * size);
      }
    }
  };
}

const copy: Encoder = ({ weight }, values, firstRow, parts) =>
  new Float32Array(parts[0]).set(values, firstRow * weight.columns);

export const ENCODERS: Record<Format, Encoder> = {
  vector: copy,
  float: copy,
  q8: blockwise(block8, 0x80),
  q4: blockwise(block4, 0x88),
};
