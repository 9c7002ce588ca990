/** The float types that a checkpoint may store, by their safetensors names. */
export const FLOAT_BYTES = { F32: 4, F16: 2, BF16: 2 } as const;
export type FloatType = keyof typeof FLOAT_BYTES;

export function isFloatType(dtype: string): dtype is FloatType {
  return Object.hasOwn(FLOAT_BYTES, dtype);
}

let halfTable: Float32Array | undefined;

function halfValues(): Float32Array {
  halfTable ??= Float32Array.from({ length: 65536 }, (_, bits) => {
    const exponent = (bits >> 10) & 31;
    const fraction = bits & 1023;
    const sign = bits & 0x8000 ? -1 : 1;
    if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
    return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
  });
  return halfTable;
}

export function halfAt(bytes: Uint8Array, at: number): number {
  return halfValues()[bytes[at] | (bytes[at + 1] << 8)];
}

export function bytesOf(view: ArrayBufferView): Buffer {
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength);
}

/** Decodes little-endian floats, at any alignment, into the start of `into`. */
export function decodeFloats(bytes: Uint8Array, type: FloatType, into?: Float32Array): Float32Array {
  const count = bytes.length / FLOAT_BYTES[type];
  const out = into ? into.subarray(0, count) : new Float32Array(count);
  if (type === "F32") {
    bytesOf(out).set(bytes);
    return out;
  }
  const aligned = bytes.byteOffset % 2 === 0 ? bytes : new Uint8Array(bytes);
  const halves = new Uint16Array(aligned.buffer, aligned.byteOffset, count);
  if (type === "BF16") {
    const bits = new Uint32Array(out.buffer, out.byteOffset, count);
    for (let i = 0; i < count; i++) bits[i] = halves[i] << 16;
  } else {
    const values = halfValues();
    for (let i = 0; i < count; i++) out[i] = values[halves[i]];
  }
  return out;
}

/** Takes float32 values, or float16 values as their bits. */
export function allFinite(values: Float32Array | Uint16Array): boolean {
  if (values instanceof Uint16Array) {
    for (let i = 0; i < values.length; i++) if ((values[i] & 0x7c00) === 0x7c00) return false;
    return true;
  }
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  for (let i = 0; i < bits.length; i++) if ((bits[i] & 0x7f800000) === 0x7f800000) return false;
  return true;
}

/** Rounds to the nearest float16, ties to even, and returns the bits. */
export function encodeHalves(values: Float32Array): Uint16Array {
  const bits = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < values.length; i++) {
    const sign = (bits[i] >>> 16) & 0x8000;
    const magnitude = bits[i] & 0x7fffffff;
    if (magnitude >= 0x477ff000) halves[i] = sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
    // Below 2⁻¹⁴ the step is 2⁻²⁴, which is also float32's step just above a half.
    else if (magnitude < 0x38800000) halves[i] = sign | ((Math.fround(Math.abs(values[i]) + 0.5) - 0.5) * 2 ** 24);
    else halves[i] = sign | ((magnitude - 0x38000000 + 0xfff + ((magnitude >>> 13) & 1)) >>> 13);
  }
  return halves;
}
