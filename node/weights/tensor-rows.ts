// Reads a checkpoint tensor as blocks of float32 rows, without holding all of it.

import type { ByteSource } from "../../shared/checkpoint/store.js";
import { invalid } from "../../shared/errors.js";
import { allFinite, decodeFloats, FLOAT_BYTES } from "../../shared/floats.js";
import { MIB, quote } from "../../shared/format.js";
import { locate, type Manifest } from "../../shared/model/manifest.js";
import type { Source, Weight } from "../../shared/model/weight-list.js";

const BLOCK_BYTES = MIB;

export interface Checkpoint extends Pick<ByteSource, "read"> {
  readonly manifest: Manifest;
}

/** Regroups chunks into blocks of `size` bytes; the last may be shorter. Each block reuses one buffer. */
async function* inBlocks(chunks: AsyncIterable<Uint8Array>, size: number): AsyncGenerator<Uint8Array> {
  const block = new Uint8Array(size);
  let filled = 0;
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; ) {
      const piece = chunk.subarray(at, at + size - filled);
      block.set(piece, filled);
      at += piece.length;
      filled = (filled + piece.length) % size;
      if (filled === 0) yield block;
    }
  }
  if (filled > 0) yield block.subarray(0, filled);
}

async function* storedRows(
  checkpoint: Checkpoint,
  tensor: string,
  columns: number,
  from: number,
  to: number,
): AsyncGenerator<Float32Array> {
  const { file, offset, dtype } = locate(checkpoint.manifest, tensor);
  const rowBytes = columns * FLOAT_BYTES[dtype];
  const blockRows = Math.min(to - from, Math.ceil(BLOCK_BYTES / rowBytes));
  const values = new Float32Array(blockRows * columns);
  const chunks = checkpoint.read(file, offset + from * rowBytes, offset + to * rowBytes);
  for await (const block of inBlocks(chunks, blockRows * rowBytes)) {
    const decoded = decodeFloats(block, dtype, values);
    if (!allFinite(decoded)) throw invalid(`tensor ${quote(tensor)} in ${file} holds values that are not finite`);
    yield decoded;
  }
}

/** Rows `from` up to `to` of one of a weight's sources. A block is valid until the next is asked for. */
export async function* tensorRows(
  checkpoint: Checkpoint,
  { columns, transposed }: Weight,
  source: Source,
  from: number,
  to: number,
): AsyncGenerator<Float32Array> {
  if (!transposed) return yield* storedRows(checkpoint, source.tensor, columns, from, to);
  const rows = new Float32Array((to - from) * columns);
  let column = 0;
  for await (const block of storedRows(checkpoint, source.tensor, source.rows, 0, columns)) {
    for (let start = 0; start < block.length; start += source.rows, column++) {
      for (let row = from; row < to; row++) rows[(row - from) * columns + column] = block[start + row];
    }
  }
  yield rows;
}
