// Opens a model on the Hugging Face hub, and pins it.
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { cacheRoot, readCacheJson, writeCacheJson } from "../cache-file.js";
import { codeOf, invalid, RingletError } from "../errors.js";
import { modelOf, REPO_PATTERN } from "../model/manifest.js";
import { readGgufContents } from "./gguf/contents.js";
import { filesInRepository, hasTag, isGguf, modelsAmong } from "./gguf/files.js";
import { HubStore } from "./hub.js";
import { fileNameSchema } from "./location.js";
import { OLLAMA_PREFIX } from "./ollama.js";
import { fingerprintOf, type Opened, type SourceSettings } from "./opened.js";
import { RATE_LIMITED } from "./rate-limit.js";
import { type Contents, readContents, snapshotSchema } from "./snapshot.js";
import type { ModelStore } from "./store.js";

/** Holds a snapshot for each hub revision that has been opened. */
export function pinsFolder(cacheDir: string): string {
  return join(cacheRoot(cacheDir), "models");
}

/** The tag chooses among a repository's GGUF files. Model cards put the hub's host first, for Ollama. */
export function parseHubId(reference: string): { repo: string; tag?: string; revision: string } | undefined {
  const id = reference.replace(/^(hf|huggingface)\.co\//, "");
  const [, repo, tag, revision = "main"] = /^([^@:]*)(?::(\w[\w.+-]*))?(?:@(\w[\w./-]*))?$/.exec(id) ?? [];
  const isId = repo && REPO_PATTERN.test(repo) && !reference.includes("..") && !reference.startsWith(OLLAMA_PREFIX);
  return isId ? { repo, tag, revision } : undefined;
}

export function isHubId(reference: string): boolean {
  return parseHubId(reference) !== undefined;
}

/** The files that a manifest can name. Without the hub, the Hugging Face cache serves if it has the one wanted. */
async function namesIn(store: HubStore, tag?: string): Promise<string[]> {
  const cached = await store.listCached();
  const listed = await store.listOnHub().catch((error) => (hasTag(cached, tag) ? [] : Promise.reject(error)));
  return [...new Set([...listed, ...cached])].filter((name) => fileNameSchema.safeParse(name).success);
}

async function readTagged(store: HubStore, tag: string, settings: SourceSettings): Promise<Contents | undefined> {
  const names = await namesIn(store, tag);
  if (modelsAmong(names).length > 0) return readGgufContents(store, filesInRepository(names, tag), settings);
  // A repository that refuses access lists nothing, and says why only when it is asked for a file.
  if (names.length === 0 && !(await store.prefix("config.json", 1))) return undefined;
  throw invalid("it has no GGUF files for a tag to choose among; leave the tag out");
}

/** A repository of GGUF files may have a config.json too, which need not be complete. */
async function readUntagged(
  store: HubStore,
  view: CachedView,
  settings: SourceSettings,
): Promise<Contents | undefined> {
  let refusal: RingletError | undefined;
  try {
    // A rate limit is waited out only if the model cannot open from the Hugging Face cache alone.
    const contents = await readContents(view, settings.ggufTexts).catch((error) =>
      view.rateLimited ? readContents(store, settings.ggufTexts) : Promise.reject(error),
    );
    if (contents) return contents;
  } catch (error) {
    if (!(error instanceof RingletError && (error.kind === "invalid" || error.kind === "unavailable"))) throw error;
    refusal = error;
  }
  const listing = refusal?.kind === "unavailable" ? store.listCached() : namesIn(store);
  const names = await listing.catch((error) => Promise.reject(refusal ?? error));
  if (modelsAmong(names).length > 0 && !names.some((name) => name.endsWith(".safetensors"))) {
    return readGgufContents(store, filesInRepository(names, undefined), settings);
  }
  if (refusal) throw refusal;
  return undefined;
}

/** A revision stays pinned to the commit first seen, so a second start makes no request at all. */
export async function openHub(reference: string, settings: SourceSettings, signal?: AbortSignal): Promise<Opened> {
  const id = parseHubId(reference);
  if (!id) throw invalid("there is no such folder or file, and it is not a Hugging Face id such as owner/name");
  const { repo, tag, revision } = id;
  if (tag && !repo.includes("/"))
    throw invalid(`it has no owner; for a model that Ollama has pulled, write ${OLLAMA_PREFIX}${reference}`);
  if (!tag && isGguf(repo)) throw invalid("there is no such file; for a repository of that name, add a tag");
  const name = tag ? `${repo}:${tag}` : repo;
  const path = join(pinsFolder(settings.cacheDir), encodeURIComponent(`${name}@${revision}`));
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
    const contents = await (tag ? readTagged(store, tag, settings) : readUntagged(store, view, settings));
    if (!contents) throw new RingletError("not_found", "it was not found on the hub; check the name and revision");
    const { texts, companions, ...rest } = contents;
    const pin = { repo, commit: store.commit };
    // Users' caches are named by this, so its form must stay. The commit already decides the companions.
    const fingerprint = fingerprintOf([pin, rest]);
    const snapshot = { texts, manifest: { name, hub: pin, fingerprint, companions, ...rest } };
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
