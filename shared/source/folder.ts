import { type FileHandle, open, stat } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, RingletError } from "../errors.js";
import { MIB } from "../format.js";
import { collect, type ModelStore, type Prefix } from "./store.js";

export async function* readRange(
  file: FileHandle,
  name: string,
  start: number,
  end: number,
): AsyncGenerator<Uint8Array> {
  for (let at = start; at < end; ) {
    const chunk = Buffer.allocUnsafe(Math.min(MIB, end - at));
    const { bytesRead } = await file.read(chunk, 0, chunk.length, at);
    if (bytesRead === 0) throw new RingletError("failed", `${name} is truncated: it ends before byte ${end}`);
    at += bytesRead;
    yield chunk.subarray(0, bytesRead);
  }
}

export class FolderStore implements ModelStore {
  /** Each file's size and times when it was first seen. A later difference would mix two models. */
  private readonly stamps = new Map<string, string>();

  constructor(private readonly folder: string) {}

  /** Changes when any file read so far is replaced. */
  get identity(): string {
    return JSON.stringify([this.folder, ...this.stamps]);
  }

  async fileBytes(file: string): Promise<number | undefined> {
    try {
      const { size, mtimeMs, ctimeMs } = await stat(join(this.folder, file));
      const stamp = `${size} ${mtimeMs} ${ctimeMs}`;
      if ((this.stamps.get(file) ?? stamp) !== stamp) {
        throw new RingletError("precondition", `${file} changed after the model was opened; restart to serve it`);
      }
      this.stamps.set(file, stamp);
      return size;
    } catch (error) {
      if (codeOf(error) === "ENOENT") return undefined;
      throw error;
    }
  }

  async prefix(file: string, maxBytes: number): Promise<Prefix | undefined> {
    const fileBytes = await this.fileBytes(file);
    if (fileBytes === undefined) return undefined;
    return { fileBytes, data: await collect(this.read(file, 0, Math.min(maxBytes, fileBytes))) };
  }

  async *read(file: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    await this.fileBytes(file);
    const handle = await open(join(this.folder, file));
    try {
      yield* readRange(handle, file, start, end);
    } finally {
      await handle.close();
    }
  }

  async close(): Promise<void> {}
}
