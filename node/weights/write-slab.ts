// Converts one slab of a weight, from the checkpoint's tensors to its place in a cache file.
import type { FileHandle } from "node:fs/promises";
import { Readable } from "node:stream";
import { writeAt } from "../../shared/cache-file.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import type { Slab } from "../../shared/model/layout.js";
import { applyBalance } from "./balance.js";
import type { EncoderPool } from "./encoder-pool.js";
import { interleave } from "./expert-slabs.js";
import type { RowBlock } from "./quantise.js";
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
  parts: readonly SharedArrayBuffer[],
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

export async function writeSlab(writer: SlabWriter, slab: Slab): Promise<void> {
  const { encoders, file } = writer;
  // Encoders write float32, which is narrowed on the way out.
  const buffers = slab.parts.map(({ type, bytes }) => new SharedArrayBuffer(type === "float16" ? 2 * bytes : bytes));
  const blocks = Readable.from(blocksOf(writer, slab, buffers));
  await blocks.forEach(async (block) => encoders.encode(block), { concurrency: encoders.size });
  for (const [index, { type, offset }] of slab.parts.entries()) {
    const data = type === "float16" ? encodeHalves(new Float32Array(buffers[index])) : new Uint8Array(buffers[index]);
    await writeAt(file, slab.weight.stack?.interleaved ? interleave(bytesOf(data), slab.rows) : bytesOf(data), offset);
  }
}
