import { createHash } from "node:crypto";
import { realpath, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { cacheRoot, readCacheJson, writeCacheJson } from "../cache-file.js";
import { codeOf, invalid, messageOf, RingletError } from "../errors.js";
import { type Model, modelOf, REPO_PATTERN } from "../model/manifest.js";
import { HubStore } from "./hub.js";
import type { HubSettings } from "./hub-settings.js";
import { folderRecordSchema, PinnedFolder } from "./pinned-folder.js";
import { RATE_LIMITED } from "./rate-limit.js";
import { readContents, type Snapshot, snapshotSchema } from "./snapshot.js";
import type { ByteSource, ModelStore } from "./store.js";

export interface SourceSettings {
  readonly cacheDir: string;
  readonly hub: HubSettings;
  /** Hears why a download is waiting. */
  readonly log?: (message: string) => void;
  /** Takes the reference as a Hugging Face id, even if a folder has that name. */
  readonly hubOnly?: boolean;
  /** Reads a model that sees again, at the same commit, if an earlier release pinned it without its pictures' settings. */
  readonly upgrade?: boolean;
}

export interface OpenModel extends Model, ByteSource {
  /** Tokenizer and generation files, by name. */
  readonly texts: Readonly<Record<string, string | undefined>>;
}

interface Opened {
  readonly snapshot: Snapshot;
  readonly store: ModelStore;
}

/** Pins a Hugging Face id, optionally with `@revision`, or a folder, and checks it without reading any weights. */
export async function openModel(reference: string, settings: SourceSettings, signal?: AbortSignal): Promise<OpenModel> {
  try {
    const stats = settings.hubOnly ? undefined : await stat(reference).catch(() => undefined);
    if (stats?.isFile()) throw invalid("it is a file; give the folder that holds config.json and the safetensors");
    const { snapshot, store } = stats
      ? await openFolder(reference, settings.cacheDir)
      : await openHub(reference, settings, signal);
    // Each pass over a large model's tensors takes tens of milliseconds, and a gateway may be streaming meanwhile.
    await nextTurn();
    const { texts } = snapshot;
    return {
      ...modelOf(snapshot.manifest),
      texts,
      async *read(file, start, end) {
        if (Object.hasOwn(texts, file)) yield Buffer.from(texts[file]).subarray(start, end);
        else yield* store.read(file, start, end);
      },
      close: () => store.close(),
    };
  } catch (error) {
    const kind = error instanceof RingletError ? error.kind : "failed";
    throw new RingletError(kind, `cannot use model ${reference}: ${messageOf(error)}`, { cause: error });
  }
}

/** Holds a snapshot for each hub revision that has been opened. */
export function pinsFolder(cacheDir: string): string {
  return join(cacheRoot(cacheDir), "models");
}

/** Holds a record of each model folder that has been opened. */
export function folderRecordsFolder(cacheDir: string): string {
  return join(cacheRoot(cacheDir), "folders");
}

function fingerprintOf(identity: unknown): string {
  return createHash("sha256").update(JSON.stringify(identity)).digest("hex").slice(0, 16);
}

async function openFolder(path: string, cacheDir: string): Promise<Opened> {
  const folder = await realpath(path);
  const recordPath = join(folderRecordsFolder(cacheDir), fingerprintOf(folder));
  const earlier = await readCacheJson(recordPath, folderRecordSchema);
  const store = new PinnedFolder(folder, earlier?.stamps);
  const contents = await readContents(store);
  if (!contents) throw invalid("the folder has no config.json");
  const { texts, ...rest } = contents;
  const fingerprint = fingerprintOf(store.identity);
  const record = { fingerprint, stamps: Object.fromEntries(store.stamps) };
  // The record only saves work, so a cache that cannot be written to is no reason to refuse the model.
  if (!isDeepStrictEqual(record, earlier)) await writeCacheJson(recordPath, record).catch(() => {});
  return { store, snapshot: { manifest: { name: basename(resolve(path)), fingerprint, ...rest }, texts } };
}

function parseHubId(reference: string): { repo: string; revision: string } | undefined {
  const [, repo, revision = "main"] = /^([^@]*)(?:@(\w[\w./-]*))?$/.exec(reference) ?? [];
  return repo && REPO_PATTERN.test(repo) && !reference.includes("..") ? { repo, revision } : undefined;
}

export function isHubId(reference: string): boolean {
  return parseHubId(reference) !== undefined;
}

/** A revision stays pinned to the commit first seen, so a second start makes no request at all. */
async function openHub(reference: string, settings: SourceSettings, signal?: AbortSignal): Promise<Opened> {
  const id = parseHubId(reference);
  if (!id) throw invalid("there is no such folder, and it is not a Hugging Face id such as owner/name");
  const { repo, revision } = id;
  const path = join(pinsFolder(settings.cacheDir), encodeURIComponent(`${repo}@${revision}`));
  const saved = await readCacheJson(path, snapshotSchema);
  const store = new HubStore(repo, saved?.manifest.hub?.commit ?? revision, settings);
  const lacksPictures = saved && !saved.manifest.companions && "vision_config" in saved.manifest.config;
  if (saved && !(lacksPictures && settings.upgrade)) return { store, snapshot: saved };
  const cancel = (): void => void store.close();
  signal?.addEventListener("abort", cancel);
  try {
    signal?.throwIfAborted();
    await store.adoptCachedRevision();
    const view = new CachedView(store, await store.isCached("config.json"));
    // What the Hugging Face cache lacks is worth waiting for only if the model cannot open without it.
    const contents = await readContents(view).catch((error) =>
      view.rateLimited ? readContents(store) : Promise.reject(error),
    );
    if (!contents) throw new RingletError("not_found", "it was not found on the hub; check the name and revision");
    const { texts, companions, ...rest } = contents;
    const pin = { repo, commit: store.commit };
    // Users' caches are named by this, so its form must stay. The commit already decides the companions.
    const fingerprint = fingerprintOf([pin, rest]);
    const snapshot = { texts, manifest: { name: repo, hub: pin, fingerprint, companions, ...rest } };
    modelOf(snapshot.manifest);
    await nextTurn();
    if (!view.unreachable) await writeCacheJson(path, snapshot);
    return { store, snapshot };
  } catch (error) {
    await store.close();
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

/** Lets a model in the Hugging Face cache open without the hub: what that cache lacks then counts as absent. */
class CachedView {
  unreachable = false;
  rateLimited = false;

  constructor(
    private readonly store: HubStore,
    private readonly inHubCache: boolean,
  ) {}

  prefix: ModelStore["prefix"] = async (file, maxBytes) => {
    if (this.unreachable && !(await this.store.isCached(file))) return undefined;
    try {
      return await this.store.prefix(file, maxBytes, { waitOutRateLimit: !this.inHubCache });
    } catch (error) {
      if (!this.inHubCache) throw error;
      this.unreachable = true;
      this.rateLimited = codeOf(error) === RATE_LIMITED;
      return undefined;
    }
  };

  list(): Promise<string[]> {
    return this.store.list();
  }
}
