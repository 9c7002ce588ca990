// llama.cpp's formats for a tensor's values.
import { bytesOf, decodeFloats, encodeHalves } from "../shared/floats.js";

type PlainQuant = "Q8_0" | "Q4_0";

const BLOCK = 32;
const K_BLOCK = 256;
/** The values of a Q6_K block that share one of its small scales. */
const K_GROUP = 16;

export const TYPES = {
  F32: { id: 0, values: 1, bytes: 4 },
  F16: { id: 1, values: 1, bytes: 2 },
  Q4_0: { id: 2, values: BLOCK, bytes: 18 },
  Q8_0: { id: 8, values: BLOCK, bytes: 34 },
  Q4_K: { id: 12, values: K_BLOCK, bytes: 144 },
  Q6_K: { id: 14, values: K_BLOCK, bytes: 210 },
  MXFP4: { id: 39, values: BLOCK, bytes: 17 },
};
export type GgmlType = keyof typeof TYPES;

export function bytesAs(type: GgmlType, values: number): number {
  return (values / TYPES[type].values) * TYPES[type].bytes;
}

/** The value of largest magnitude, with its sign. */
function peakOf(values: Float32Array, from: number, count: number): number {
  let peak = 0;
  for (let i = from; i < from + count; i++) if (Math.abs(values[i]) > Math.abs(peak)) peak = values[i];
  return peak;
}

/** Each block's scale, and each value's level counted from zero. */
export function roundAsGguf(values: Float32Array, quant: PlainQuant): { scales: Uint16Array; levels: Int8Array } {
  const scales = new Float32Array(values.length / BLOCK);
  const levels = new Int8Array(values.length);
  for (let block = 0; block < scales.length; block++) {
    const peak = peakOf(values, block * BLOCK, BLOCK);
    scales[block] = quant === "Q8_0" ? Math.abs(peak) / 127 : peak / -8;
    const [inverse, top] = [peak ? 1 / scales[block] : 0, quant === "Q8_0" ? 127 : 7];
    for (let i = block * BLOCK; i < (block + 1) * BLOCK; i++)
      levels[i] = Math.min(top, Math.round(values[i] * inverse));
  }
  return { scales: encodeHalves(scales), levels };
}

function encodeBlocks(values: Float32Array, quant: PlainQuant): Buffer {
  const { scales, levels } = roundAsGguf(values, quant);
  const out = Buffer.alloc(bytesAs(quant, values.length));
  for (const [block, scale] of scales.entries()) {
    const at = out.writeUInt16LE(scale, block * TYPES[quant].bytes);
    const own = levels.subarray(block * BLOCK, (block + 1) * BLOCK);
    if (quant === "Q8_0") out.set(own, at);
    else for (let i = 0; i < BLOCK / 2; i++) out[at + i] = (own[i] + 8) | ((own[i + BLOCK / 2] + 8) << 4);
  }
  return out;
}

/** A block is 128 bytes of low nibbles, 64 of high bit pairs, 16 signed scales, and a float16 that scales those. */
function encodeQ6Block(values: Float32Array, out: Buffer): void {
  const steps = Float32Array.from(
    { length: K_BLOCK / K_GROUP },
    (_, at) => peakOf(values, at * K_GROUP, K_GROUP) / -32,
  );
  const half = encodeHalves(Float32Array.of(peakOf(steps, 0, steps.length) / 127));
  const [unit] = decodeFloats(bytesOf(half), "F16");
  const scales = Int8Array.from(steps, (step) => Math.max(-127, Math.min(127, Math.round(step / unit))));
  for (let i = 0; i < K_BLOCK; i++) {
    const level = 32 + Math.max(-32, Math.min(31, Math.round(values[i] / (unit * scales[i >> 4])) || 0));
    const [side, quarter] = [i >> 7, (i >> 5) & 3];
    out[64 * side + (i & 63)] |= (level & 15) << (4 * (quarter >> 1));
    out[128 + 32 * side + (i & 31)] |= (level >> 4) << (2 * quarter);
  }
  out.set(bytesOf(scales), 192);
  out.writeUInt16LE(half[0], 208);
}

/** A block is two float16 factors, 12 bytes of 6-bit scales and minimums, and 128 of nibbles. It searches for no scale. */
function encodeQ4Block(values: Float32Array, out: Buffer): void {
  const groups = Array.from({ length: K_BLOCK / BLOCK }, (_, at) => values.subarray(at * BLOCK, (at + 1) * BLOCK));
  const depths = groups.map((group) => -group.reduce((least, value) => Math.min(least, value), 0));
  const steps = groups.map((group, at) => (group.reduce((most, value) => Math.max(most, value)) + depths[at]) / 15);
  const halves = encodeHalves(Float32Array.of(Math.max(...steps) / 63, Math.max(...depths) / 63));
  const [stepUnit, depthUnit] = decodeFloats(bytesOf(halves), "F16");
  out.set(bytesOf(halves));
  for (const [at, group] of groups.entries()) {
    const scale = Math.min(63, Math.round(steps[at] / stepUnit));
    const minimum = Math.min(63, Math.round(depths[at] / depthUnit));
    if (at < 4) [out[4 + at], out[8 + at]] = [scale, minimum];
    else {
      out[8 + at] = (scale & 15) | ((minimum & 15) << 4);
      out[at] |= (scale >> 4) << 6;
      out[4 + at] |= (minimum >> 4) << 6;
    }
    for (let i = 0; i < BLOCK; i++) {
      const level = Math.max(0, Math.min(15, Math.round((group[i] + depthUnit * minimum) / (stepUnit * scale))));
      out[16 + BLOCK * (at >> 1) + i] |= level << (4 * (at % 2));
    }
  }
}

/** By four times a magnitude, rounded down: the code of the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. */
const FP4_CODES = Uint8Array.from(
  { length: 32 },
  (_, quarters) => [1, 3, 5, 7, 10, 14, 20].filter((midpoint) => quarters >= midpoint).length,
);

/** A block is an exponent, biased by 127, that puts its peak from 4 up to 8, and 16 bytes of signs and codes. */
function encodeFp4Blocks(values: Float32Array): Buffer {
  const out = Buffer.alloc(bytesAs("MXFP4", values.length));
  for (let first = 0, at = 0; first < values.length; first += BLOCK, at += TYPES.MXFP4.bytes) {
    const exponent = Math.max(-127, Math.floor(Math.log2(Math.abs(peakOf(values, first, BLOCK)))) - 2);
    const toQuarters = 4 / 2 ** exponent;
    out[at] = exponent + 127;
    for (let i = 0; i < BLOCK; i++) {
      const value = values[first + i];
      const code = FP4_CODES[Math.floor(Math.abs(value) * toQuarters)] | (Number(value < 0) << 3);
      out[at + 1 + (i & 15)] |= code << (4 * (i >> 4));
    }
  }
  return out;
}

export function encodeAs(type: GgmlType, values: Float32Array): Buffer {
  if (type === "F16") return bytesOf(encodeHalves(values));
  if (type === "F32") return bytesOf(values);
  if (type === "MXFP4") return encodeFp4Blocks(values);
  if (type === "Q8_0" || type === "Q4_0") return encodeBlocks(values, type);
  const out = Buffer.alloc(bytesAs(type, values.length));
  for (let at = 0; at < values.length; at += K_BLOCK) {
    (type === "Q6_K" ? encodeQ6Block : encodeQ4Block)(
      values.subarray(at, at + K_BLOCK),
      out.subarray(bytesAs(type, at)),
    );
  }
  return out;
}
