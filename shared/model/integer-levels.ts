// The range of the bytes in the CPU's integer products, and the rotation that makes values fit it.
//
// A processor without VNNI adds the uint8 × int8 products of two neighbouring columns in 16 bits, and saturates. The
// ranges here keep that sum below 2¹⁵, so every processor gives the exact result.

/** Queries, keys and values are rounded to ±this. The unsigned side runs from 0 to twice that: 180 × (90 + 90). */
export const KV_LEVELS = 90;
/** The same for the activations that a weight multiplies. */
export const ACTIVATION_LEVELS = 110;
/** The most that two neighbouring weights may add up to: 220 × 148. Few pairs come near it, so it beats ±74 each. */
export const PAIR_LEVELS = 148;

/** Narrower runs leave outliers too little room to spread. */
export const LEAST_ROTATION = 64;
const MOST_ROTATION = 1024;

/** The largest power of two that divides `width`, up to a limit. Rows are rotated in runs of this many columns. */
export function rotationFor(width: number): number {
  return Math.min(MOST_ROTATION, width & -width);
}

/** Multiplies each run of `size` values, a power of two, by the orthonormal Hadamard matrix, which is its own inverse. */
export function rotate(values: Float32Array, size: number): void {
  let span = 1;
  // Two stages at a time, which halves the loads and stores.
  for (; 4 * span <= size; span *= 4) {
    for (let start = 0; start < values.length; start += 4 * span) {
      for (let i = start; i < start + span; i++) {
        const firstSum = values[i] + values[i + span];
        const firstDifference = values[i] - values[i + span];
        const secondSum = values[i + 2 * span] + values[i + 3 * span];
        const secondDifference = values[i + 2 * span] - values[i + 3 * span];
        values[i] = (firstSum + secondSum) / 2;
        values[i + span] = (firstDifference + secondDifference) / 2;
        values[i + 2 * span] = (firstSum - secondSum) / 2;
        values[i + 3 * span] = (firstDifference - secondDifference) / 2;
      }
    }
  }
  if (span === size) return;
  for (let start = 0; start < values.length; start += size) {
    for (let i = start; i < start + span; i++) {
      const sum = values[i] + values[i + span];
      values[i + span] = (values[i] - values[i + span]) * Math.SQRT1_2;
      values[i] = sum * Math.SQRT1_2;
    }
  }
}

/** How many of each token's best logits a slab of a `rescored` head computes again. */
export const RESCORED_LOGITS = 64;
