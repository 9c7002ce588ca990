// Moves the square root of a norm's gain into the matrix after it. The product is unchanged, but neither the
// activations nor the weights are then left with a few large columns that set the scale for all the others.

import type { Checkpoint } from "../../shared/checkpoint/checkpoint.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import type { Weight } from "../../shared/model/weight-list.js";

/** As a share of the median gain. A gain near zero must not blow up the norm's bias. */
const GAIN_FLOOR = 0.05;

/**
 * The first of a unit's `slabs` is the norm's. Undefined unless it is `balancedBy` a gain and the matrix is rounded.
 */
export async function readBalance(checkpoint: Checkpoint, slabs: readonly Slab[]): Promise<Float32Array | undefined> {
  const gain = slabs[0]?.weight.balancedBy;
  if (!gain || slabs.some(({ format, held }) => held || format === "float")) return undefined;
  const stated: number[] = [];
  for await (const values of checkpoint.floats(gain.tensor, { from: 0, to: slabs[0].rows, columns: 1 })) {
    for (const value of values) stated.push(value);
  }
  const gains = Float32Array.from(stated, (value) => Math.abs(value + (gain.offset ?? 0)));
  const median = gains.toSorted()[gains.length >> 1] || 1;
  return gains.map((gain) => Math.sqrt(Math.max(GAIN_FLOOR, gain / median)));
}

export function applyBalance({ kind, columns }: Weight, values: Float32Array, balance: Float32Array): void {
  if (kind === "vector") for (let i = 0; i < values.length; i++) values[i] /= balance[i];
  else
    for (let row = 0; row < values.length; row += columns)
      for (let i = 0; i < columns; i++) values[row + i] *= balance[i];
}
