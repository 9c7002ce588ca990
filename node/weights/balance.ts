// Moves the square root of a norm's gain into the matrix after it. The product is unchanged, but neither the
// activations nor the weights are then left with a few large columns that set the scale for all the others.

import { collect } from "../../shared/checkpoint/store.js";
import { decodeFloats, FLOAT_BYTES } from "../../shared/floats.js";
import { locate } from "../../shared/model/manifest.js";
import type { Weight } from "../../shared/model/weight-list.js";
import type { Checkpoint } from "./tensor-rows.js";

/** Of the median gain. A gain near zero must not blow up the norm's bias. */
const GAIN_FLOOR = 0.05;

export async function readBalance(checkpoint: Checkpoint, tensor: string, gainOffset = 0): Promise<Float32Array> {
  const { file, offset, dtype, shape } = locate(checkpoint.manifest, tensor);
  const bytes = await collect(checkpoint.read(file, offset, offset + shape[0] * FLOAT_BYTES[dtype]));
  const gains = decodeFloats(bytes, dtype).map((gain) => Math.abs(gain + gainOffset));
  const median = gains.toSorted()[gains.length >> 1] || 1;
  return gains.map((gain) => Math.sqrt(Math.max(GAIN_FLOOR, gain / median)));
}

export function applyBalance({ kind, columns }: Weight, values: Float32Array, balance: Float32Array): void {
  if (kind === "vector") for (let i = 0; i < values.length; i++) values[i] /= balance[i];
  else
    for (let row = 0; row < values.length; row += columns)
      for (let i = 0; i < columns; i++) values[row + i] *= balance[i];
}
