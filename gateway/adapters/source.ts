// Reads an adapter's two files whole, from a folder or the hub. Later changes to the folder do not affect what is served.
import { existsSync } from "node:fs";
import { basename, isAbsolute, join } from "node:path";
import { adaptersFolder, CONFIG_FILE, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import { readCacheFile, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { FolderStore } from "../../shared/checkpoint/folder.js";
import { HubStore } from "../../shared/checkpoint/hub.js";
import { parseHubId } from "../../shared/checkpoint/open-hub.js";
import type { SourceSettings } from "../../shared/checkpoint/opened.js";
import { collect, type ModelStore } from "../../shared/checkpoint/store.js";
import { invalid } from "../../shared/errors.js";
import { formatBytes, GIB, MIB } from "../../shared/format.js";

const MAX_CONFIG_BYTES = 4 * MIB;
const MAX_WEIGHTS_BYTES = 2 * GIB;

export interface AdapterFiles {
  /** The folder's name, or the hub's. */
  readonly name: string;
  readonly config: Buffer;
  readonly weights: Buffer | undefined;
}

function downloadFolder(reference: string, { cacheDir }: SourceSettings): string {
  return join(adaptersFolder(cacheDir), encodeURIComponent(reference));
}

/** Whether this machine's disk alone shows that `reference` is an adapter. A merged model may keep the config. */
export function isAdapterOnDisk(reference: string, settings: SourceSettings): boolean {
  const folder = isAbsolute(reference) ? reference : downloadFolder(reference, settings);
  return existsSync(join(folder, CONFIG_FILE)) && !existsSync(join(folder, "config.json"));
}

async function readWhole(store: ModelStore, file: string, maxBytes: number): Promise<Buffer | undefined> {
  const first = await store.prefix(file, 1);
  if (first && first.fileBytes > maxBytes) throw invalid(`${file} is over the limit of ${formatBytes(maxBytes)}`);
  return first && collect(store.read(file, 0, first.fileBytes));
}

async function readFrom(store: ModelStore, name: string): Promise<AdapterFiles | undefined> {
  const config = await readWhole(store, CONFIG_FILE, MAX_CONFIG_BYTES);
  if (!config) return undefined;
  return { name, config, weights: await readWhole(store, WEIGHTS_FILE, MAX_WEIGHTS_BYTES) };
}

/** An id stays pinned to what was first downloaded, as a model's does. */
async function readFromHub(
  reference: string,
  settings: SourceSettings,
  signal: AbortSignal,
): Promise<AdapterFiles | undefined> {
  const id = parseHubId(reference);
  if (!id || id.tag) return undefined;
  const paths = [WEIGHTS_FILE, CONFIG_FILE].map((file) => join(downloadFolder(reference, settings), file));
  const [weights, config] = await Promise.all(paths.map(readCacheFile));
  if (weights && config) return { name: id.repo, config, weights };
  const store = new HubStore(id.repo, id.revision, settings);
  const cancel = (): void => void store.close();
  signal.addEventListener("abort", cancel);
  try {
    await store.adoptCachedRevision();
    const files = await readFrom(store, id.repo);
    for (const [index, data] of (files?.weights ? [files.weights, files.config] : []).entries()) {
      await writeCacheFile(paths[index], data.length, (file) => writeAt(file, data, 0));
    }
    return files;
  } finally {
    signal.removeEventListener("abort", cancel);
    await store.close();
  }
}

/** `reference` is an absolute path or a hub id. Undefined when there is no adapter there. */
export async function readAdapterFiles(
  reference: string,
  settings: SourceSettings,
  signal: AbortSignal,
): Promise<AdapterFiles | undefined> {
  if (!isAbsolute(reference)) return readFromHub(reference, settings, signal);
  return existsSync(join(reference, CONFIG_FILE))
    ? readFrom(new FolderStore(reference), basename(reference))
    : undefined;
}
