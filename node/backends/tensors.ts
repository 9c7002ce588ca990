// Between chunks and the binding's tensors.
import { Tensor } from "onnxruntime-node";
import { sum } from "../../shared/sum.js";
import type { Chunk } from "./backend.js";

export function floatsOf({ data, type }: Tensor): Float32Array {
  if (data instanceof Float32Array) return data;
  throw new Error(`expected float32 from the graph, got ${type}`);
}

export function joinFloats(parts: readonly Float32Array[]): Float32Array {
  if (parts.length === 1) return parts[0];
  const joined = new Float32Array(sum(parts.map(({ length }) => length)));
  let at = 0;
  for (const part of parts) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}

/** Where each of these lengths starts, when they lie end to end. */
export function startsOf(lengths: readonly number[]): number[] {
  let end = 0;
  return lengths.map((length) => {
    end += length;
    return end - length;
  });
}

/** Views of the consecutive parts of `values`. */
export function splitFloats(values: Float32Array, lengths: readonly number[]): Float32Array[] {
  return startsOf(lengths).map((start, index) => values.subarray(start, start + lengths[index]));
}

export function stackHidden(chunks: readonly Chunk[]): Float32Array {
  return joinFloats(chunks.map(({ hidden }) => hidden));
}

/** The rows of the stacked chunks whose logits are wanted. */
export function logitRowsOf(chunks: readonly Chunk[]): Tensor {
  const rows: number[] = [];
  let end = 0;
  for (const chunk of chunks) {
    end += chunk.tokens;
    for (let row = end - chunk.logitRows; row < end; row++) rows.push(row);
  }
  return new Tensor(Int32Array.from(rows), [rows.length]);
}
