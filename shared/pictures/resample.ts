// Pillow's `Image.resize`, to the byte, since that is what the models were trained on. sharp's differs by up to 168 of
// 255 when it enlarges.
import { CHANNELS } from "../model/parts/tower.js";
import type { Filter } from "../model/preparation.js";
import type { Bitmap, Region, Size } from "./bitmap.js";

/** Weights are fixed-point, so that a sum of weighted bytes fits in 32 bits. */
const WEIGHT_BITS = 22;
const HALF = 1 << (WEIGHT_BITS - 1);

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(x * Math.PI) / (x * Math.PI));

function cubic(x: number): number {
  const a = -0.5;
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
}

/** `weight` is for a distance below `support`. */
const KERNELS: Record<Filter, { readonly support: number; weight(distance: number): number }> = {
  bilinear: { support: 1, weight: (x) => 1 - x },
  bicubic: { support: 2, weight: cubic },
  lanczos: { support: 3, weight: (x) => sinc(x) * sinc(x / 3) },
};

/** One output pixel is the weighted sum of the input's pixels from `first` on. */
interface Taps {
  readonly first: number;
  readonly weights: Int32Array;
}

/** For `count` of the pixels, from `start` on, of a line that is scaled from `from` pixels to `to`. */
function tapsOf(filter: Filter, from: number, to: number, start: number, count: number): Taps[] {
  const { support, weight } = KERNELS[filter];
  const scale = from / to;
  // Shrinking widens the kernel, so that every input pixel counts.
  const widening = Math.max(scale, 1);
  return Array.from({ length: count }, (_, index): Taps => {
    if (from === to) return { first: start + index, weights: Int32Array.of(1 << WEIGHT_BITS) };
    const centre = (start + index + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - support * widening + 0.5));
    const end = Math.min(from, Math.trunc(centre + support * widening + 0.5));
    const exact = Float64Array.from({ length: end - first }, (_, tap) => {
      const distance = Math.abs((first + tap - centre + 0.5) * (1 / widening));
      return distance < support ? weight(distance) : 0;
    });
    const total = exact.reduce((sum, value) => sum + value, 0);
    const fixed = (value: number): number => Math.trunc(value * 2 ** WEIGHT_BITS + (value < 0 ? -0.5 : 0.5));
    return { first: first | 0, weights: Int32Array.from(exact, (value) => fixed(value / total)) };
  });
}

// The two inner loops are functions of their own, which V8 compiles once and for all sizes.
function scaleRow(row: Uint8Array, columns: readonly Taps[], scaled: Uint8ClampedArray): void {
  for (let x = 0, out = 0; x < columns.length; x++) {
    const { first, weights } = columns[x];
    let red = HALF;
    let green = HALF;
    let blue = HALF;
    for (let tap = 0, at = first * 3, taps = weights.length; tap < taps; tap++, at += 3) {
      const weight = weights[tap];
      red = (red + Math.imul(row[at], weight)) | 0;
      green = (green + Math.imul(row[at + 1], weight)) | 0;
      blue = (blue + Math.imul(row[at + 2], weight)) | 0;
    }
    scaled[out++] = red >> WEIGHT_BITS;
    scaled[out++] = green >> WEIGHT_BITS;
    scaled[out++] = blue >> WEIGHT_BITS;
  }
}

/** `rows` has one row for each weight, as wide as `blended`. */
function blendRows(rows: Uint8Array, weights: Int32Array, blended: Uint8ClampedArray): void {
  const stride = blended.length;
  for (let x = 0; x < stride; x += 3) {
    let red = HALF;
    let green = HALF;
    let blue = HALF;
    for (let tap = 0, at = x, taps = weights.length; tap < taps; tap++, at += stride) {
      const weight = weights[tap];
      red = (red + Math.imul(rows[at], weight)) | 0;
      green = (green + Math.imul(rows[at + 1], weight)) | 0;
      blue = (blue + Math.imul(rows[at + 2], weight)) | 0;
    }
    blended[x] = red >> WEIGHT_BITS;
    blended[x + 1] = green >> WEIGHT_BITS;
    blended[x + 2] = blue >> WEIGHT_BITS;
  }
}

function rowByRow({ width, height }: Size, fill: (y: number, row: Uint8ClampedArray) => void): Bitmap {
  const stride = width * CHANNELS;
  const pixels = new Uint8ClampedArray(height * stride);
  for (let y = 0; y < height; y++) fill(y, pixels.subarray(y * stride, (y + 1) * stride));
  return { pixels: new Uint8Array(pixels.buffer), width, height };
}

/** Scales the rows from `top` up to `bottom`. */
function across({ pixels, width }: Bitmap, columns: readonly Taps[], top: number, bottom: number): Bitmap {
  return rowByRow({ width: columns.length, height: bottom - top }, (y, row) =>
    scaleRow(pixels.subarray((top + y) * width * CHANNELS), columns, row),
  );
}

/** The bitmap's first row is the one that `rows` count as `top`. */
function down({ pixels, width }: Bitmap, rows: readonly Taps[], top: number): Bitmap {
  return rowByRow({ width, height: rows.length }, (y, row) =>
    blendRows(pixels.subarray((rows[y].first - top) * width * CHANNELS), rows[y].weights, row),
  );
}

/** Scales a bitmap to `size`. With a `region` of the result, only that is computed. */
export function resample(bitmap: Bitmap, size: Size, filter: Filter, region?: Region): Bitmap {
  if (!region && size.width === bitmap.width && size.height === bitmap.height) return bitmap;
  const { left, top, width, height } = region ?? { ...size, left: 0, top: 0 };
  const columns = tapsOf(filter, bitmap.width, size.width, left, width);
  const rows = tapsOf(filter, bitmap.height, size.height, top, height);
  // Values are rounded to bytes between the passes, so their order shows. This is Pillow 13's choice of the quicker.
  if (bitmap.height - size.height > Math.max(0, 2 * (bitmap.width - size.width)))
    return across(down(bitmap, rows, 0), columns, 0, height);
  const [{ first }, last] = [rows[0], rows[height - 1]];
  return down(across(bitmap, columns, first, last.first + last.weights.length), rows, first);
}
