import { type FileHandle, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { cacheRoot, withTemporaryFile, writeAt } from "../cache-file.js";
import { RingletError } from "../errors.js";
import { checkSpareDisk } from "../spare-disk.js";
import { FolderStore, readRange } from "./folder.js";
import { HubClient, type HubResponse, type RequestOptions } from "./hub-client.js";
import type { HubSettings } from "./hub-settings.js";
import { Retries } from "./retries.js";
import type { ModelStore, Prefix } from "./store.js";

const COMMIT_PATTERN = /^[0-9a-f]{40}$/;

export interface HubStoreSettings {
  readonly cacheDir: string;
  readonly hub: HubSettings;
  readonly log?: (message: string) => void;
  /** Whether the bytes are fetched ahead of need, and so may use only spare disk. */
  readonly prefetching?: boolean;
  /** False makes a rate limit on weights an error, for a caller that has another source. */
  readonly waitOutRateLimit?: boolean;
  /** The gateway sets none: it relays reads at each node's pace, so one frozen node could hold them all. */
  readonly maxConnections?: number;
}

/** One revision of a hub repository. Files already in the Hugging Face cache are read from there. */
export class HubStore implements ModelStore {
  private readonly client: HubClient;
  private readonly repoCache: string;
  private pinned = false;
  /** Whole files from a server that ignores `Range`, so that each is downloaded once. */
  private readonly spools = new Map<string, Promise<FileHandle>>();
  private readonly firstRequests = new Map<string, Promise<unknown>>();

  constructor(
    readonly repo: string,
    private revision: string,
    private readonly settings: HubStoreSettings,
  ) {
    this.client = new HubClient(settings.hub, repo, settings.log, settings.maxConnections);
    this.repoCache = join(settings.hub.cacheDir, `models--${repo.replace("/", "--")}`);
  }

  /** The commit, once a file has been read; the revision as given when the server names none. */
  get commit(): string {
    return this.revision;
  }

  /** Pins the commit that the Hugging Face cache holds for this revision, if it holds one. */
  async adoptCachedRevision(): Promise<void> {
    const ref = await readFile(join(this.repoCache, "refs", this.revision), "utf8").catch(() => this.revision);
    if (!COMMIT_PATTERN.test(ref.trim())) return;
    this.revision = ref.trim();
    this.pinned = true;
  }

  private get snapshot(): FolderStore | undefined {
    if (!COMMIT_PATTERN.test(this.revision)) return undefined;
    return new FolderStore(join(this.repoCache, "snapshots", this.revision));
  }

  private async cached(file: string): Promise<FolderStore | undefined> {
    const { snapshot } = this;
    return (await snapshot?.fileBytes(file).catch(() => undefined)) === undefined ? undefined : snapshot;
  }

  async isCached(file: string): Promise<boolean> {
    return (await this.cached(file)) !== undefined;
  }

  /** The files in the Hugging Face cache if it has any weights, since one shard's name gives the rest. Else the hub's. */
  async list(): Promise<string[]> {
    const cached = (await this.snapshot?.list().catch(() => undefined)) ?? [];
    return cached.some((name) => name.endsWith(".safetensors")) ? cached : this.listOnHub();
  }

  async listCached(): Promise<string[]> {
    return (await this.snapshot?.listNested().catch(() => undefined)) ?? [];
  }

  async listOnHub(): Promise<string[]> {
    for (const retries = new Retries("the list of files", this.client); ; ) {
      try {
        return await this.client.list(this.revision);
      } catch (error) {
        await retries.after(error);
      }
    }
  }

  async prefix(file: string, maxBytes: number, options?: RequestOptions): Promise<Prefix | undefined> {
    const snapshot = await this.cached(file);
    if (snapshot) return snapshot.prefix(file, maxBytes);
    for (const retries = new Retries(file, this.client); ; ) {
      try {
        const response = await this.client.get(this.revision, file, 0, maxBytes, options);
        if (!response) return undefined;
        if (!this.pinned) this.revision = response.commit ?? this.revision;
        this.pinned = true;
        return await takePrefix(response, maxBytes);
      } catch (error) {
        await retries.after(error);
      }
    }
  }

  async *read(file: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    const snapshot = await this.cached(file);
    if (snapshot) return yield* snapshot.read(file, start, end);
    const retries = new Retries(file, this.client);
    for (let at = start; at < end; ) {
      try {
        for await (const chunk of await this.open(file, at, end)) {
          const wanted = chunk.subarray(0, end - at);
          at += wanted.length;
          retries.progressed();
          yield wanted;
        }
        if (at < end) throw new Error("the connection closed early");
      } catch (error) {
        await retries.after(error);
      }
    }
  }

  /** A file's first request goes alone: its answer tells the others where the file is, and whether ranges work. */
  private async open(file: string, start: number, end: number): Promise<AsyncIterable<Uint8Array>> {
    const first = this.firstRequests.get(file);
    if (first) return first.then(() => this.request(file, start, end));
    const opened = this.request(file, start, end);
    this.firstRequests.set(file, Promise.allSettled([opened]));
    return opened;
  }

  private async request(file: string, start: number, end: number): Promise<AsyncIterable<Uint8Array>> {
    let spool = this.spools.get(file);
    if (!spool) {
      const response = await this.client.get(this.revision, file, start, end, this.settings);
      if (!response) throw new RingletError("not_found", `the hub no longer has ${file} of ${this.repo}`);
      if (response.partial) return response.body;
      spool = this.spools.get(file);
      if (spool) response.body.destroy();
      else spool = this.spool(file, response);
    }
    return readRange(await spool, file, start, end);
  }

  /** The handle outlives the file's name, so the disk space comes back however the process ends. */
  private spool(file: string, response: HubResponse): Promise<FileHandle> {
    const { cacheDir, prefetching } = this.settings;
    const spool = withTemporaryFile(cacheRoot(cacheDir), async (handle, path) => {
      await rm(path);
      if (prefetching) await checkSpareDisk(cacheDir, response.fileBytes ?? 0);
      let at = 0;
      for await (const chunk of response.body) {
        await writeAt(handle, chunk, at);
        at += chunk.length;
      }
      return handle;
    });
    this.spools.set(file, spool);
    spool.catch(() => {
      this.spools.delete(file);
      response.body.destroy();
    });
    return spool;
  }

  async close(): Promise<void> {
    await this.client.close();
    await Promise.allSettled([...this.spools.values()].map(async (spool) => (await spool).close()));
  }
}

async function takePrefix({ body, fileBytes }: HubResponse, maxBytes: number): Promise<Prefix> {
  const chunks: Buffer[] = [];
  let seen = 0;
  for await (const chunk of body) {
    if (seen < maxBytes) chunks.push(chunk);
    seen += chunk.length;
    // Without a stated length, the only way to learn the size is to read to the end.
    if (seen > maxBytes && fileBytes !== undefined) break;
  }
  if (seen < Math.min(maxBytes, fileBytes ?? 0)) throw new Error("the connection closed early");
  return { data: Buffer.concat(chunks).subarray(0, maxBytes), fileBytes: fileBytes ?? seen };
}
