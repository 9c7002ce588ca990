import { invalid } from "../errors.js";
import { bytesOf, decodeFloats } from "../floats.js";
import { quote } from "../format.js";
import type { Tensor } from "../generated/node_service.js";

export const EMPTY_TENSOR: Tensor = { tensorData: Buffer.alloc(0), shape: [], dtype: "" };

export function floatTensor(values: Float32Array, shape: number[]): Tensor {
  return { tensorData: bytesOf(values), shape, dtype: "float32" };
}

export function intTensor(values: readonly number[], shape: number[]): Tensor {
  return { tensorData: bytesOf(Int32Array.from(values)), shape, dtype: "int32" };
}

/** `shape` gives each axis a size, or a name when any size from 1 up will do. */
function check(
  tensor: Tensor | undefined,
  what: string,
  shape: readonly (number | string)[],
  elementBytes: Record<string, number>,
): Tensor {
  if (!tensor) throw invalid(`${what} is missing`);
  if (!Object.hasOwn(elementBytes, tensor.dtype)) {
    throw invalid(`${what} must be ${Object.keys(elementBytes).join(" or ")}, not ${quote(tensor.dtype)}`);
  }
  const fits = (size: number, axis: number): boolean =>
    typeof shape[axis] === "number" ? size === shape[axis] : size > 0;
  if (tensor.shape.length !== shape.length || !tensor.shape.every(fits)) {
    throw invalid(`${what} must have shape [${shape}], not ${quote(tensor.shape)}`);
  }
  const bytes = tensor.shape.reduce((total, size) => total * size, elementBytes[tensor.dtype]);
  if (tensor.tensorData.length !== bytes) {
    throw invalid(
      `${what} has ${tensor.tensorData.length} bytes, but ${tensor.dtype} [${tensor.shape}] takes ${bytes}`,
    );
  }
  return tensor;
}

export function readFloats(
  tensor: Tensor | undefined,
  what: string,
  shape: readonly (number | string)[],
): Float32Array {
  const { tensorData, dtype } = check(tensor, what, shape, { float32: 4, float16: 2 });
  return decodeFloats(tensorData, dtype === "float32" ? "F32" : "F16");
}

export function readInts(tensor: Tensor | undefined, what: string, shape: readonly (number | string)[]): number[] {
  const { tensorData: data, dtype } = check(tensor, what, shape, { int32: 4, int64: 8 });
  if (dtype === "int32") return Array.from({ length: data.length / 4 }, (_, index) => data.readInt32LE(4 * index));
  return Array.from({ length: data.length / 8 }, (_, index) => Number(data.readBigInt64LE(8 * index)));
}

export function checkTokenIds(ids: readonly number[], vocabulary: number, what: string): void {
  const stray = ids.find((id) => id < 0 || id >= vocabulary);
  if (stray !== undefined) {
    const message = `${what} has token id ${stray}, but the model's ids are 0 to ${vocabulary - 1}`;
    throw invalid(message, { param: what, code: "invalid_value" });
  }
}
