import type { FileHandle } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { cacheRoot, isIntact, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { type Checkpoint, checkpointOf } from "../../shared/checkpoint/checkpoint.js";
import { FolderStore } from "../../shared/checkpoint/folder.js";
import type { ByteSource, Read } from "../../shared/checkpoint/store.js";
import { layoutNameOf, layoutOf, type Storage, storedQuantOf, type Table } from "../../shared/model/layout.js";
import { locate, type Model } from "../../shared/model/manifest.js";
import { sourceRowsOf } from "../../shared/model/slabs.js";
import { hasTiedHead } from "../../shared/model/spec.js";
import { type Unit, weightsOf } from "../../shared/model/weights.js";
import { readBalance } from "./balance.js";
import { expertSlabs } from "./expert-slabs.js";
import { joinReads, keyOf } from "./joined-reads.js";
import { QuantiserPool } from "./quantiser-pool.js";
import { writeSlab } from "./write-slab.js";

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

export function unitFile(cache: LayerCache, unit: Unit): string {
  if (unit === "embedding") return unit;
  const { spec } = cache.model;
  // An earlier release may have cached a head of logits for the same checkpoint.
  const named = unit === "head" && spec.output.kind === "readout" ? "readout" : unit;
  const stored = storedQuantOf(cache.model, unit, cache);
  // At int8, a unit with delicate weights is not quantised. An earlier release may have cached a quantised one as int8.
  const quant = stored === "int8" && weightsOf(spec, unit).some(({ delicate }) => delicate) ? "none" : stored;
  const slice = typeof unit === "number" || unit === "head" ? spec.slice : undefined;
  const part = slice ? `.slice-${slice.start}-${slice.end}-of-${slice.of}` : "";
  return `${typeof named === "number" ? `layer-${named}` : named}${part}.${quant}.${layoutNameOf(cache.model, unit, cache)}`;
}

export function unitPath(cache: LayerCache, unit: Unit): string {
  return join(cacheFolder(cache), unitFile(cache, unit));
}

async function writeTable(checkpoint: Checkpoint, { weight, offset }: Table, file: FileHandle): Promise<void> {
  let at = offset;
  for await (const chunk of checkpoint.table(weight.sources[0].tensor, {
    from: 0,
    to: weight.rows,
    columns: weight.columns,
  })) {
    await writeAt(file, chunk, at);
    at += chunk.length;
  }
}

/** A tied head is made from the cached embedding when that is a copy, which saves downloading the table twice. */
async function readerFor(cache: LayerCache, unit: Unit, source: ByteSource): Promise<Read> {
  const { spec, manifest } = cache.model;
  const fetch: Read = (file, start, end) => source.read(file, start, end);
  if (unit !== "head" || !hasTiedHead(spec) || !(await isIntact(unitPath(cache, "embedding")))) return fetch;
  const [table] = layoutOf(cache.model, "embedding", cache).tables;
  const original = locate(manifest, table.weight.sources[0].tensor);
  if (!original.encoding.rowFormat) return fetch;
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
  quantisers = new QuantiserPool(1),
): Promise<void> {
  const { slabs, tables, bytes } = layoutOf(cache.model, unit, cache);
  const experts = expertSlabs(cache.model.manifest, slabs);
  const others = slabs.filter(({ weight }) => !weight.stack);
  const shared = others
    .flatMap(sourceRowsOf)
    .flatMap(({ tensor }) => locate(cache.model.manifest, tensor).encoding.shared ?? []);
  const read = joinReads(await readerFor(cache, unit, source), [...shared, ...experts.flatMap(({ spans }) => spans)]);
  const counted = new Set<string>();
  const failure = new AbortController();
  const checkpoint = checkpointOf(cache.model.manifest, async function* (file, start, end) {
    failure.signal.throwIfAborted();
    const key = keyOf({ file, start, end });
    const isNew = !counted.has(key);
    counted.add(key);
    for await (const chunk of read(file, start, end)) {
      failure.signal.throwIfAborted();
      if (isNew) onBytes(chunk.length);
      yield chunk;
    }
  });
  const balance = await readBalance(checkpoint, slabs);
  await writeCacheFile(unitPath(cache, unit), bytes, async (file) => {
    const jobs = [
      ...tables.map((table) => () => writeTable(checkpoint, table, file)),
      ...[...others, ...experts].map((slab) => () => writeSlab({ checkpoint, balance, quantisers, file }, slab)),
    ];
    // Every job ends before the file is closed, and the first error stops the others.
    await pLimit(SLABS_AT_ONCE).map(jobs, (job) => job().catch((error) => failure.abort(error)));
    failure.signal.throwIfAborted();
  });
}
