import type { FileHandle } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { cacheRoot, isIntact, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { FolderStore } from "../../shared/checkpoint/folder.js";
import type { ByteSource } from "../../shared/checkpoint/store.js";
import { bytesOf, encodeHalves, FLOAT_BYTES } from "../../shared/floats.js";
import { LAYOUT_NAMES, layoutOf, type Slab, type Storage, type Table } from "../../shared/model/layout.js";
import { locate, type Model } from "../../shared/model/manifest.js";
import { hasTiedHead } from "../../shared/model/spec.js";
import { type Unit, weightsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { applyBalance, readBalance } from "./balance.js";
import { expertSlabs, interleave } from "./expert-slabs.js";
import { joinReads } from "./joined-reads.js";
import { ENCODERS } from "./quantise.js";
import { type Checkpoint, tensorRows } from "./tensor-rows.js";

/** Hides the latency of each request; with the slab limit it also bounds the memory that converting takes. */
const SLABS_AT_ONCE = 3;

/** One model's converted weights on this node's disk: a file for each unit. */
export interface LayerCache extends Storage {
  readonly model: Model;
  readonly cacheDir: string;
}

export function cacheFolder({ model, cacheDir }: LayerCache): string {
  return join(cacheRoot(cacheDir), "layers", model.manifest.fingerprint);
}

export function unitFile({ quant, kernels }: LayerCache, unit: Unit): string {
  if (unit === "embedding") return unit;
  return `${unit === "head" ? unit : `layer-${unit}`}.${quant}.${LAYOUT_NAMES[kernels]}`;
}

export function unitPath(cache: LayerCache, unit: Unit): string {
  return join(cacheFolder(cache), unitFile(cache, unit));
}

/** The bytes of the checkpoint that a unit is made from. */
export function sourceBytes({ spec, manifest }: Model, unit: Unit): number {
  return sum(
    weightsOf(spec, unit).flatMap(({ sources, columns }) =>
      sources.map(({ tensor, rows }) => rows * columns * FLOAT_BYTES[locate(manifest, tensor).dtype]),
    ),
  );
}

async function writeSlab(
  checkpoint: Checkpoint,
  slab: Slab,
  balance: Float32Array | undefined,
  file: FileHandle,
): Promise<void> {
  const { weight } = slab;
  // Encoders write float32, which is narrowed on the way out.
  const buffers = slab.parts.map(({ type, bytes }) => new ArrayBuffer(type === "float16" ? 2 * bytes : bytes));
  let sourceStart = 0;
  let row = 0;
  for (const source of weight.sources) {
    const from = Math.max(0, slab.firstRow - sourceStart);
    const to = Math.min(source.rows, slab.firstRow + slab.rows - sourceStart);
    sourceStart += source.rows;
    if (from >= to) continue;
    for await (const values of tensorRows(checkpoint, weight, source, from, to)) {
      if (weight.offset) for (let i = 0; i < values.length; i++) values[i] += weight.offset;
      if (balance) applyBalance(weight, values, balance);
      ENCODERS[slab.format](slab, values, row, buffers);
      row += values.length / weight.columns;
    }
  }
  for (const [index, { type, offset }] of slab.parts.entries()) {
    const data = type === "float16" ? encodeHalves(new Float32Array(buffers[index])) : new Uint8Array(buffers[index]);
    await writeAt(file, weight.stack?.interleaved ? interleave(bytesOf(data), slab.rows) : bytesOf(data), offset);
  }
}

async function writeTable(checkpoint: Checkpoint, table: Table, file: FileHandle): Promise<void> {
  const source = locate(checkpoint.manifest, table.weight.sources[0].tensor);
  let at = table.offset;
  const end = source.offset + table.weight.rows * table.rowBytes;
  for await (const chunk of checkpoint.read(source.file, source.offset, end)) {
    await writeAt(file, chunk, at);
    at += chunk.length;
  }
}

/** A tied head is made from the cached embedding when there is one, which saves downloading the table twice. */
async function readerFor(cache: LayerCache, unit: Unit, source: ByteSource): Promise<Checkpoint["read"]> {
  const { spec, manifest } = cache.model;
  const fetch: Checkpoint["read"] = (file, start, end) => source.read(file, start, end);
  if (unit !== "head" || !hasTiedHead(spec) || !(await isIntact(unitPath(cache, "embedding")))) return fetch;
  const [table] = layoutOf(cache.model, "embedding", cache).tables;
  const original = locate(manifest, table.weight.sources[0].tensor);
  const local = new FolderStore(cacheFolder(cache));
  return (file, start, end) => {
    const at = start - original.offset;
    if (file !== original.file || at < 0 || at >= table.weight.rows * table.rowBytes) return fetch(file, start, end);
    return local.read(unitFile(cache, "embedding"), table.offset + at, table.offset + at + end - start);
  };
}

/** Fetches, converts and stores one unit. `onBytes` is told of the checkpoint's bytes as they are read. */
export async function buildUnit(
  cache: LayerCache,
  unit: Unit,
  source: ByteSource,
  onBytes: (bytes: number) => void,
): Promise<void> {
  const { slabs, tables, bytes } = layoutOf(cache.model, unit, cache);
  const experts = expertSlabs(cache.model.manifest, slabs);
  const read = joinReads(
    await readerFor(cache, unit, source),
    experts.flatMap(({ spans }) => spans),
  );
  const failure = new AbortController();
  const checkpoint: Checkpoint = {
    manifest: cache.model.manifest,
    async *read(file, start, end) {
      failure.signal.throwIfAborted();
      for await (const chunk of read(file, start, end)) {
        failure.signal.throwIfAborted();
        onBytes(chunk.length);
        yield chunk;
      }
    },
  };
  const gain = cache.quant === "none" ? undefined : slabs[0]?.weight.balancedBy;
  const balance = gain ? await readBalance(checkpoint, gain.tensor, gain.offset) : undefined;
  await writeCacheFile(unitPath(cache, unit), bytes, async (file) => {
    const jobs = [
      ...tables.map((table) => () => writeTable(checkpoint, table, file)),
      ...[...slabs.filter(({ weight }) => !weight.stack), ...experts].map(
        (slab) => () => writeSlab(checkpoint, slab, balance, file),
      ),
    ];
    // Every job ends before the file is closed, and the first error stops the others.
    await pLimit(SLABS_AT_ONCE).map(jobs, (job) => job().catch((error) => failure.abort(error)));
    failure.signal.throwIfAborted();
  });
}
