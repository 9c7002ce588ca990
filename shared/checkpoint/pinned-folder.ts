// A model's folder as it was when it was opened. Reading a file that has changed since would mix two models.
import { createHash } from "node:crypto";
import { z } from "zod";
import { RingletError } from "../errors.js";
import { FolderStore } from "./folder.js";
import { PROCESSOR_FILES } from "./snapshot.js";

const SAMPLES = 128;
const SAMPLE_BYTES = 64 * 1024;

const stampSchema = z.object({
  size: z.number(),
  inode: z.number(),
  mtimeMs: z.number(),
  ctimeMs: z.number(),
  /** The ctime when this content was first seen. chmod, chown and new links move only `ctimeMs`. */
  firstCtimeMs: z.number(),
  digest: z.string(),
});
type Stamp = z.infer<typeof stampSchema>;

/** What the cache remembers of a folder, so that a chmod between two starts does not convert the model again. */
export const folderRecordSchema = z.object({ fingerprint: z.string(), stamps: z.record(z.string(), stampSchema) });

export class PinnedFolder extends FolderStore {
  readonly stamps = new Map<string, Stamp>();

  constructor(
    folder: string,
    private readonly earlier: Readonly<Record<string, Stamp | undefined>> = {},
    aliases?: ReadonlyMap<string, string>,
  ) {
    super(folder, aliases);
  }

  /** Changes with any file read so far but the processor's. Users' caches are named by it, so its form must stay. */
  get identity(): string {
    const named = [...this.stamps].filter(([file]) => !PROCESSOR_FILES.includes(file));
    const stamps = named.map(([file, { size, mtimeMs, firstCtimeMs }]) => [file, `${size} ${mtimeMs} ${firstCtimeMs}`]);
    return JSON.stringify([this.folder, ...stamps]);
  }

  override async fileBytes(file: string): Promise<number | undefined> {
    const stats = await this.stats(file);
    if (!stats) return undefined;
    const { size, ino: inode, mtimeMs, ctimeMs } = stats;
    const known = this.stamps.get(file) ?? this.earlier[file];
    const alike = known?.size === size && known.mtimeMs === mtimeMs;
    // An edit can put mtime back but never ctime, so when only ctime has moved, the content decides.
    const untouched = alike && known.ctimeMs === ctimeMs;
    const digest = untouched ? known.digest : await this.digest(file, size);
    const same = untouched || (alike && known.inode === inode && known.digest === digest);
    if (!same && this.stamps.has(file)) {
      throw new RingletError("precondition", `${file} changed after the model was opened; restart to serve it`);
    }
    this.stamps.set(file, { size, inode, mtimeMs, ctimeMs, digest, firstCtimeMs: same ? known.firstCtimeMs : ctimeMs });
    return size;
  }

  override async *read(file: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    await this.fileBytes(file);
    yield* super.read(file, start, end);
  }

  /** Of a whole file up to 8 MiB, and of evenly spaced blocks of a larger one, which could take minutes to read. */
  private async digest(file: string, size: number): Promise<string> {
    const hash = createHash("sha256");
    const stride = Math.max(SAMPLE_BYTES, Math.ceil(size / SAMPLES));
    for (let start = 0; start < size; start += stride) {
      for await (const chunk of super.read(file, start, Math.min(size, start + SAMPLE_BYTES))) hash.update(chunk);
    }
    return hash.digest("base64url");
  }
}
