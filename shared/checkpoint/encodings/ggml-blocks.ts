// GGUF's quantised block types.
import { halfAt } from "../../floats.js";
import { emptyLevels, type Grid, type Levels } from "./levels.js";

/** Unpacks the block at byte `at`. Its levels go from `first` on, and its scales and offsets from `scale` on. */
type Unpack = (bytes: Uint8Array, at: number, out: Levels, first: number, scale: number) => void;

export interface BlockType {
  /** The values that one block holds, and its size. */
  readonly values: number;
  readonly bytes: number;
  readonly grid: Grid;
  readonly unpack: Unpack;
}

/** Each of `count` bytes holds one level in its low half, and in its high half the level `count` places on. */
function nibbles(bytes: Uint8Array, at: number, levels: Uint8Array, first: number, count: number): void {
  for (let i = 0; i < count; i++) {
    levels[first + i] = bytes[at + i] & 15;
    levels[first + count + i] = bytes[at + i] >> 4;
  }
}

/** Each of 32 bytes holds four levels, 32 places apart. They are added at bit `shift`. */
function addPairsOfBits(bytes: Uint8Array, at: number, levels: Uint8Array, first: number, shift: number): void {
  for (let quarter = 0; quarter < 4; quarter++) {
    for (let i = 0; i < 32; i++) levels[first + 32 * quarter + i] |= ((bytes[at + i] >> (2 * quarter)) & 3) << shift;
  }
}

/** Each of 32 bytes holds one bit of eight levels, 32 places apart. */
function addSingleBits(bytes: Uint8Array, at: number, levels: Uint8Array, first: number, shift: number): void {
  for (let bit = 0; bit < 8; bit++) {
    for (let i = 0; i < 32; i++) levels[first + 32 * bit + i] |= ((bytes[at + i] >> bit) & 1) << shift;
  }
}

/** Four bytes with each level's fifth bit, then the nibbles. */
function fiveBits(bytes: Uint8Array, at: number, levels: Uint8Array, first: number): void {
  nibbles(bytes, at + 4, levels, first, 16);
  for (let i = 0; i < 32; i++) levels[first + i] |= ((bytes[at + (i >> 3)] >> (i & 7)) & 1) << 4;
}

function lookedUpNibbles(table: Uint8Array, bytes: Uint8Array, at: number, levels: Uint8Array, first: number): void {
  for (let i = 0; i < 16; i++) {
    levels[first + i] = table[bytes[at + i] & 15];
    levels[first + 16 + i] = table[bytes[at + i] >> 4];
  }
}

const IQ4_LEVELS = Uint8Array.from(
  [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
  (value) => value + 128,
);
/** E2M1's values, doubled so that they are whole. */
export const FP4_LEVELS = Uint8Array.from(
  [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
  (value) => value + 16,
);

/** The start of a Q4_K or Q5_K block: two factors, and twelve bytes with six bits for each scale and each minimum. */
function sixBitScales(bytes: Uint8Array, at: number, { scales, shifts }: Levels, scale: number): void {
  const scaleFactor = halfAt(bytes, at);
  const offsetFactor = -halfAt(bytes, at + 2);
  for (let i = 0; i < 4; i++) {
    const ofScales = bytes[at + 4 + i];
    const ofOffsets = bytes[at + 8 + i];
    const ofBoth = bytes[at + 12 + i];
    scales[scale + i] = scaleFactor * (ofScales & 63);
    shifts[scale + i] = offsetFactor * (ofOffsets & 63);
    scales[scale + 4 + i] = scaleFactor * ((ofBoth & 15) | ((ofScales >> 6) << 4));
    shifts[scale + 4 + i] = offsetFactor * ((ofBoth >> 4) | ((ofOffsets >> 6) << 4));
  }
}

const q4_0: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  nibbles(bytes, at + 2, levels, first, 16);
};

const q4_1: Unpack = (bytes, at, { levels, scales, shifts }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  shifts[scale] = halfAt(bytes, at + 2);
  nibbles(bytes, at + 4, levels, first, 16);
};

const q5_0: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  fiveBits(bytes, at + 2, levels, first);
};

const q5_1: Unpack = (bytes, at, { levels, scales, shifts }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  shifts[scale] = halfAt(bytes, at + 2);
  fiveBits(bytes, at + 4, levels, first);
};

const q8_0: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  for (let i = 0; i < 32; i++) levels[first + i] = bytes[at + 2 + i] ^ 128;
};

const q2_k: Unpack = (bytes, at, { levels, scales, shifts }, first, scale) => {
  for (let i = 0; i < 16; i++) {
    scales[scale + i] = halfAt(bytes, at + 80) * (bytes[at + i] & 15);
    shifts[scale + i] = -halfAt(bytes, at + 82) * (bytes[at + i] >> 4);
  }
  for (let half = 0; half < 2; half++) addPairsOfBits(bytes, at + 16 + 32 * half, levels, first + 128 * half, 0);
};

const q3_k: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  for (let i = 0; i < 16; i++) {
    const low = (bytes[at + 96 + (i & 7)] >> (4 * (i >> 3))) & 15;
    const high = (bytes[at + 104 + (i & 3)] >> (2 * (i >> 2))) & 3;
    scales[scale + i] = halfAt(bytes, at + 108) * ((low | (high << 4)) - 32);
  }
  for (let half = 0; half < 2; half++) addPairsOfBits(bytes, at + 32 + 32 * half, levels, first + 128 * half, 0);
  addSingleBits(bytes, at, levels, first, 2);
};

const q4_k: Unpack = (bytes, at, out, first, scale) => {
  sixBitScales(bytes, at, out, scale);
  for (let pair = 0; pair < 4; pair++) nibbles(bytes, at + 16 + 32 * pair, out.levels, first + 64 * pair, 32);
};

const q5_k: Unpack = (bytes, at, out, first, scale) => {
  sixBitScales(bytes, at, out, scale);
  for (let pair = 0; pair < 4; pair++) nibbles(bytes, at + 48 + 32 * pair, out.levels, first + 64 * pair, 32);
  addSingleBits(bytes, at + 16, out.levels, first, 4);
};

const q6_k: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  const factor = halfAt(bytes, at + 208);
  for (let i = 0; i < 16; i++) scales[scale + i] = factor * ((bytes[at + 192 + i] ^ 128) - 128);
  for (let half = 0; half < 2; half++) {
    nibbles(bytes, at + 64 * half, levels, first + 128 * half, 64);
    addPairsOfBits(bytes, at + 128 + 32 * half, levels, first + 128 * half, 4);
  }
};

const iq4_nl: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  scales[scale] = halfAt(bytes, at);
  lookedUpNibbles(IQ4_LEVELS, bytes, at + 2, levels, first);
};

const iq4_xs: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  for (let i = 0; i < 8; i++) {
    const low = (bytes[at + 4 + (i >> 1)] >> (4 * (i & 1))) & 15;
    const high = (bytes[at + 2 + (i >> 2)] >> (2 * (i & 3))) & 3;
    scales[scale + i] = halfAt(bytes, at) * ((low | (high << 4)) - 32);
    lookedUpNibbles(IQ4_LEVELS, bytes, at + 8 + 16 * i, levels, first + 32 * i);
  }
};

export const FP4_GRID: Grid = { bits: 5, block: 32, zero: 16 };

/** The exponent's bias is 127, and one more undoes the doubling. */
const FP4_SCALES = Float64Array.from({ length: 256 }, (_, exponent) => 2 ** (exponent - 128));

export function fp4Scale(exponent: number): number {
  return FP4_SCALES[exponent];
}

const mxfp4: Unpack = (bytes, at, { levels, scales }, first, scale) => {
  scales[scale] = fp4Scale(bytes[at]);
  lookedUpNibbles(FP4_LEVELS, bytes, at + 1, levels, first);
};

export const BLOCK_TYPES: ReadonlyMap<string, BlockType> = new Map([
  ["Q4_0", { values: 32, bytes: 18, unpack: q4_0, grid: { bits: 4, block: 32, zero: 8 } }],
  ["Q4_1", { values: 32, bytes: 20, unpack: q4_1, grid: { bits: 4, block: 32, zero: 0, offsets: true } }],
  ["Q5_0", { values: 32, bytes: 22, unpack: q5_0, grid: { bits: 5, block: 32, zero: 16 } }],
  ["Q5_1", { values: 32, bytes: 24, unpack: q5_1, grid: { bits: 5, block: 32, zero: 0, offsets: true } }],
  ["Q8_0", { values: 32, bytes: 34, unpack: q8_0, grid: { bits: 8, block: 32, zero: 128 } }],
  ["Q2_K", { values: 256, bytes: 84, unpack: q2_k, grid: { bits: 2, block: 16, zero: 0, offsets: true } }],
  ["Q3_K", { values: 256, bytes: 110, unpack: q3_k, grid: { bits: 3, block: 16, zero: 4 } }],
  ["Q4_K", { values: 256, bytes: 144, unpack: q4_k, grid: { bits: 4, block: 32, zero: 0, offsets: true } }],
  ["Q5_K", { values: 256, bytes: 176, unpack: q5_k, grid: { bits: 5, block: 32, zero: 0, offsets: true } }],
  ["Q6_K", { values: 256, bytes: 210, unpack: q6_k, grid: { bits: 6, block: 16, zero: 32 } }],
  ["IQ4_NL", { values: 32, bytes: 18, unpack: iq4_nl, grid: { bits: 8, block: 32, zero: 128 } }],
  ["IQ4_XS", { values: 256, bytes: 136, unpack: iq4_xs, grid: { bits: 8, block: 32, zero: 128 } }],
  ["MXFP4", { values: 32, bytes: 17, unpack: mxfp4, grid: FP4_GRID }],
]);

export function unpackBlocks(bytes: Uint8Array, type: BlockType): Levels {
  const { values, grid, unpack } = type;
  const blocks = bytes.length / type.bytes;
  const out = emptyLevels(blocks * values, grid);
  const scalesEach = values / grid.block;
  for (let block = 0; block < blocks; block++)
    unpack(bytes, block * type.bytes, out, block * values, block * scalesEach);
  return out;
}
