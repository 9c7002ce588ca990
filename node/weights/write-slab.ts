// Converts one slab of a weight, from the checkpoint's tensors to its place in a cache file.
import type { FileHandle } from "node:fs/promises";
import { writeAt } from "../../shared/cache-file.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import type { Slab } from "../../shared/model/layout.js";
import { sum } from "../../shared/sum.js";
import { applyBalance } from "./balance.js";
import type { EncoderPool } from "./encoder-pool.js";
import { interleave } from "./expert-slabs.js";
import { floatsIn, type RowBlock } from "./quantise.js";
import { type Checkpoint, tensorRows } from "./tensor-rows.js";

/** What all the slabs of one unit are converted with. */
export interface SlabWriter {
  readonly checkpoint: Checkpoint;
  readonly balance?: Float32Array;
  readonly encoders: EncoderPool;
  readonly file: FileHandle;
}

async function* blocksOf(
  { checkpoint, balance }: SlabWriter,
  { weight, parts: _, ...encoding }: Slab,
  parts: readonly Uint8Array[],
): AsyncGenerator<RowBlock> {
  const slab = { ...encoding, columns: weight.columns };
  let sourceStart = 0;
  let firstRow = 0;
  for (const source of weight.sources) {
    const from = Math.max(0, slab.firstRow - sourceStart);
    const to = Math.min(source.rows, slab.firstRow + slab.rows - sourceStart);
    sourceStart += source.rows;
    if (from >= to) continue;
    for await (const values of tensorRows(checkpoint, weight, source, from, to)) {
      if (weight.offset) for (let i = 0; i < values.length; i++) values[i] += weight.offset;
      if (balance) applyBalance(weight, values, balance);
      yield { slab, values, firstRow, parts };
      firstRow += values.length / weight.columns;
    }
  }
}

export function writeSlab(writer: SlabWriter, slab: Slab): Promise<void> {
  const { encoders, file } = writer;
  // Encoders write float32, which is narrowed on the way out.
  const sizes = slab.parts.map(({ type, bytes }) => (type === "float16" ? 2 * bytes : bytes));
  return encoders.withBuffer(sum(sizes), async (buffer) => {
    const parts = sizes.map((size, index) => new Uint8Array(buffer, sum(sizes.slice(0, index)), size));
    const encoding: Promise<void>[] = [];
    for await (const block of blocksOf(writer, slab, parts)) encoding.push((await encoders.start(block)).done);
    await Promise.all(encoding);
    for (const [index, { type, offset }] of slab.parts.entries()) {
      const data = bytesOf(type === "float16" ? encodeHalves(floatsIn(parts[index])) : parts[index]);
      await writeAt(file, slab.weight.stack?.interleaved ? interleave(data, slab.rows) : data, offset);
    }
  });
}
