// Between chunks and the binding's tensors.
import { Tensor } from "onnxruntime-node";
import { sum } from "../../shared/sum.js";
import type { Chunk } from "./backend.js";

export function floatsOf({ data, type }: Tensor): Float32Array {
  if (data instanceof Float32Array) return data;
  throw new Error(`expected float32 from the graph, got ${type}`);
}

export function stackHidden(chunks: readonly Chunk[]): Float32Array {
  if (chunks.length === 1) return chunks[0].hidden;
  const stacked = new Float32Array(sum(chunks.map((chunk) => chunk.hidden.length)));
  let at = 0;
  for (const { hidden } of chunks) {
    stacked.set(hidden, at);
    at += hidden.length;
  }
  return stacked;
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
