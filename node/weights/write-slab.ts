// Converts one slab of a weight, from the checkpoint's tensors to its place in a cache file.
import type { FileHandle } from "node:fs/promises";
import { writeAt } from "../../shared/cache-file.js";
import type { Checkpoint } from "../../shared/checkpoint/checkpoint.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import { sum } from "../../shared/sum.js";
import { applyBalance } from "./balance.js";
import { interleave } from "./expert-slabs.js";
import { keepLevels } from "./keep-levels.js";
import { floatsIn } from "./quantise.js";
import type { QuantiserPool } from "./quantiser-pool.js";
import { floatsOfSlab, levelsOfSlab } from "./slab-values.js";

/** What all the slabs of one unit are converted with. */
export interface SlabWriter {
  readonly checkpoint: Checkpoint;
  readonly balance?: Float32Array;
  readonly quantisers: QuantiserPool;
  readonly file: FileHandle;
}

async function round(
  { checkpoint, balance, quantisers }: SlabWriter,
  slab: Slab,
  parts: readonly Uint8Array[],
): Promise<void> {
  const { weight, format, block, rotated, rows } = slab;
  const { columns, offset } = weight;
  const encoding: Promise<void>[] = [];
  let firstRow = 0;
  for await (const values of floatsOfSlab(checkpoint, slab)) {
    if (offset) for (let i = 0; i < values.length; i++) values[i] += offset;
    if (balance) applyBalance(weight, values, balance);
    const { done } = await quantisers.start({
      slab: { format, block, rotated, rows, columns },
      values,
      firstRow,
      parts,
    });
    encoding.push(done);
    firstRow += values.length / columns;
  }
  await Promise.all(encoding);
}

async function keep({ checkpoint, file }: SlabWriter, slab: Slab, parts: readonly Uint8Array[]): Promise<void> {
  let firstRow = 0;
  for await (const rows of levelsOfSlab(checkpoint, slab)) {
    if (slab.order && rows.order && firstRow === 0) await writeAt(file, bytesOf(rows.order), slab.order.offset);
    keepLevels(slab, parts, firstRow, rows);
    firstRow += rows.levels.length / slab.weight.columns;
  }
}

export function writeSlab(writer: SlabWriter, slab: Slab): Promise<void> {
  const { quantisers, file } = writer;
  // Quantisers write float32, which is narrowed on the way out.
  const sizes = slab.parts.map(({ type, bytes }) => (type === "float16" ? 2 * bytes : bytes));
  return quantisers.withBuffer(sum(sizes), async (buffer) => {
    const parts = sizes.map((size, index) => new Uint8Array(buffer, sum(sizes.slice(0, index)), size));
    await (slab.held ? keep : round)(writer, slab, parts);
    for (const [index, { type, offset }] of slab.parts.entries()) {
      const data = bytesOf(type === "float16" ? encodeHalves(floatsIn(parts[index])) : parts[index]);
      await writeAt(file, slab.weight.stack?.interleaved ? interleave(data, slab.rows) : data, offset);
    }
  });
}
