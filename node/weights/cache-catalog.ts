// What is in a cache folder, by model.
import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { adaptersFolder } from "../../shared/adapters/peft-files.js";
import { cacheRoot, readCacheJson, writeCacheJson } from "../../shared/cache-file.js";
import { pinsFolder } from "../../shared/checkpoint/open-hub.js";
import { folderRecordsFolder } from "../../shared/checkpoint/open-local.js";
import { fingerprintOf } from "../../shared/checkpoint/opened.js";
import { folderRecordSchema } from "../../shared/checkpoint/pinned-folder.js";
import { snapshotSchema } from "../../shared/checkpoint/snapshot.js";
import type { Manifest } from "../../shared/model/manifest.js";
import { sum } from "../../shared/sum.js";
import { cacheFolder, type LayerCache } from "./layer-cache.js";

/** Says whose layers a folder holds, since only a machine that opened a hub model itself has its pin. */
const LABEL_FILE = "label";
const labelSchema = z.object({ name: z.string(), commit: z.string().optional() });
type Label = z.infer<typeof labelSchema>;

export interface CachedModel extends Partial<Label> {
  /** The model's fingerprint. */
  readonly id: string;
  readonly bytes: number;
  /** How many layers there are in each form, such as "int8 cpu". */
  readonly layers: Readonly<Record<string, number>>;
  readonly paths: readonly string[];
}

function labelOf({ name, hub }: Manifest): Label {
  return { name, commit: hub?.commit };
}

export function writeLabel(cache: LayerCache): Promise<void> {
  return writeCacheJson(join(cacheFolder(cache), LABEL_FILE), labelOf(cache.model.manifest));
}

async function namesIn(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(() => [])).sort();
}

/** Sparse files count for the disk that they take. */
async function diskBytes(path: string): Promise<number> {
  const stats = await stat(path).catch(() => undefined);
  return stats ? Math.min(stats.size, 512 * stats.blocks) : 0;
}

async function describeAdapter(cacheDir: string, entry: string): Promise<CachedModel> {
  const folder = join(adaptersFolder(cacheDir), entry);
  const sizes = await Promise.all((await namesIn(folder)).map((file) => diskBytes(join(folder, file))));
  return { id: fingerprintOf(entry), name: decodeURIComponent(entry), bytes: sum(sizes), layers: {}, paths: [folder] };
}

export async function listCache(cacheDir: string): Promise<CachedModel[]> {
  const pins: { path: string; manifest: Manifest }[] = [];
  for (const name of await namesIn(pinsFolder(cacheDir))) {
    const path = join(pinsFolder(cacheDir), name);
    const snapshot = await readCacheJson(path, snapshotSchema);
    if (snapshot) pins.push({ path, manifest: snapshot.manifest });
  }
  const records = new Map<string, string>();
  for (const name of await namesIn(folderRecordsFolder(cacheDir))) {
    const path = join(folderRecordsFolder(cacheDir), name);
    const record = await readCacheJson(path, folderRecordSchema);
    if (record) records.set(record.fingerprint, path);
  }
  const layersFolder = join(cacheRoot(cacheDir), "layers");
  const withLayers = (await namesIn(layersFolder)).filter((name) => /^[0-9a-f]{16}$/.test(name));

  async function describe(id: string): Promise<CachedModel> {
    const folder = join(layersFolder, id);
    const own = pins.filter(({ manifest }) => manifest.fingerprint === id);
    const label = own[0] ? labelOf(own[0].manifest) : await readCacheJson(join(folder, LABEL_FILE), labelSchema);
    const files = await namesIn(folder);
    const layers: Record<string, number> = {};
    // A layer may be there in two layouts, which count as one.
    for (const file of new Set(files.map((name) => name.replace(/\d+$/, "")))) {
      const form = /^layer-\d+\.(\w+)\.([a-z]+)$/.exec(file)?.slice(1).join(" ");
      if (form) layers[form] = (layers[form] ?? 0) + 1;
    }
    const record = records.get(id);
    const pinPaths = record ? [record] : own.map(({ path }) => path);
    const bytes = sum(await Promise.all([...files.map((file) => join(folder, file)), ...pinPaths].map(diskBytes)));
    return { id, ...label, bytes, layers, paths: [folder, ...pinPaths] };
  }
  const ids = new Set([...withLayers, ...pins.map(({ manifest }) => manifest.fingerprint)]);
  const adapters = (await namesIn(adaptersFolder(cacheDir))).map((name) => describeAdapter(cacheDir, name));
  return (await Promise.all([...[...ids].map(describe), ...adapters])).sort((a, b) =>
    (a.name ?? "").localeCompare(b.name ?? ""),
  );
}

export async function removeCached({ paths }: CachedModel): Promise<void> {
  for (const path of paths) await rm(path, { recursive: true, force: true });
}
