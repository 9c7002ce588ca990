// Rounds activations to bytes for integer products. Each row has its own scale, so no row depends on its batch.
import { ACTIVATION_LEVELS, rotate, rotationFor } from "../../shared/model/integer-levels.js";
import type { Graph, Value } from "./graph.js";

/** Rotates rows of `width` values, as `rotate` does. It is its own inverse. */
export function rotationMatrix(g: Graph, width: number): Value {
  const matrix = new Float32Array(width * width);
  for (let i = 0; i < width; i++) matrix[i * width + i] = 1;
  rotate(matrix, rotationFor(width));
  return g.constant(`rotation(${width})`, "float32", [width, width], matrix);
}

/** Each row's largest magnitude, and the rows divided by it. A row of zeros gives NaN, which its peak of 0 undoes. */
export function byPeak(g: Graph, x: Value): { shares: Value; peaks: Value } {
  const peaks = g.op("ReduceMax", [g.op("Abs", [x]), g.ints(-1)]);
  return { shares: g.op("Div", [x, peaks]), peaks };
}

/** From shares of ±1 to bytes from 0 to 2 × `levels`, as the left operand of a product takes them. */
export function unsignedLevels(g: Graph, shares: Value, levels: number): Value {
  return g.op("QuantizeLinear", [shares, g.scalar("float32", 1 / levels), g.scalar("uint8", levels)]);
}

/** To ±`levels`, for the right operand. */
export function signedLevels(g: Graph, shares: Value, levels: number): Value {
  return g.op("QuantizeLinear", [shares, g.scalar("float32", 1 / levels), g.scalar("int8", 0)]);
}

/** A wide Hadamard matrix is the Kronecker product of two narrow ones, which take far less work. One has this size. */
const FACTOR = 32;

/** Rotates [1, tokens, columns] as a rotated slab's rows are, which leaves their product unchanged. */
export function rotated(g: Graph, x: Value, columns: number): Value {
  const size = rotationFor(columns);
  if (size <= 2 * FACTOR)
    return g.reshape(g.op("MatMul", [g.reshape(x, -1, size), rotationMatrix(g, size)]), 1, -1, columns);
  const runs = size / FACTOR;
  const within = g.op("MatMul", [g.reshape(x, -1, runs, FACTOR), rotationMatrix(g, FACTOR)]);
  return g.reshape(g.op("MatMul", [rotationMatrix(g, runs), within]), 1, -1, columns);
}

export interface RoundedRows {
  readonly levels: Value;
  readonly peaks: Value;
}

export function roundedRows(g: Graph, x: Value): RoundedRows {
  const { shares, peaks } = byPeak(g, x);
  return { levels: unsignedLevels(g, shares, ACTIVATION_LEVELS), peaks };
}

export function integerProduct(g: Graph, { levels, peaks }: RoundedRows, [matrix, scales]: readonly Value[]): Value {
  // Given the peaks as its scale, the operator would apply a single row's in another order than several rows'.
  const zero = g.scalar("uint8", ACTIVATION_LEVELS);
  const sums = g.op("ms.MatMulIntegerToFloat", [levels, matrix, g.scalar("float32", 1), scales, zero]);
  return g.mul(sums, peaks);
}
