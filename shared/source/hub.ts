import { type FileHandle, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { cacheRoot, withTemporaryFile, writeAt } from "../cache-file.js";
import { RingletError } from "../errors.js";
import { FolderStore, readRange } from "./folder.js";
import { HubClient, type HubResponse, Retries } from "./hub-client.js";
import type { HubSettings } from "./hub-settings.js";
import type { ModelStore, Prefix } from "./store.js";

const COMMIT_PATTERN = /^[0-9a-f]{40}$/;

/** One revision of a hub repository. Files already in the Hugging Face cache are read from there. */
export class HubStore implements ModelStore {
  private readonly client: HubClient;
  private readonly repoCache: string;
  private pinned = false;
  /** Whole files from a server that ignores `Range`, so that each is downloaded once. */
  private readonly spools = new Map<string, Promise<FileHandle>>();

  constructor(
    readonly repo: string,
    private revision: string,
    settings: HubSettings,
    private readonly cacheDir: string,
  ) {
    this.client = new HubClient(settings, repo);
    this.repoCache = join(settings.cacheDir, `models--${repo.replace("/", "--")}`);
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

  private async cached(file: string): Promise<FolderStore | undefined> {
    if (!COMMIT_PATTERN.test(this.revision)) return undefined;
    const snapshot = new FolderStore(join(this.repoCache, "snapshots", this.revision));
    return (await snapshot.fileBytes(file).catch(() => undefined)) === undefined ? undefined : snapshot;
  }

  async isCached(file: string): Promise<boolean> {
    return (await this.cached(file)) !== undefined;
  }

  async prefix(file: string, maxBytes: number): Promise<Prefix | undefined> {
    const snapshot = await this.cached(file);
    if (snapshot) return snapshot.prefix(file, maxBytes);
    for (const retries = new Retries(file); ; ) {
      try {
        const response = await this.client.get(this.revision, file, 0, maxBytes);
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
    const retries = new Retries(file);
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

  private async open(file: string, start: number, end: number): Promise<AsyncIterable<Uint8Array>> {
    let spool = this.spools.get(file);
    if (!spool) {
      const response = await this.client.get(this.revision, file, start, end);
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
    const spool = withTemporaryFile(cacheRoot(this.cacheDir), async (handle, path) => {
      await rm(path);
      let at = 0;
      for await (const chunk of response.body) {
        await writeAt(handle, chunk, at);
        at += chunk.length;
      }
      return handle;
    });
    this.spools.set(file, spool);
    spool.catch(() => this.spools.delete(file));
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
