import type { Stats } from "node:fs";
import { type FileHandle, open, readdir, stat } from "node:fs/promises";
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
  /** `aliases` gives the path in the folder of a file that goes by another name. */
  constructor(
    protected readonly folder: string,
    private readonly aliases?: ReadonlyMap<string, string>,
  ) {}

  private pathOf(file: string): string {
    return join(this.folder, this.aliases?.get(file) ?? file);
  }

  async fileBytes(file: string): Promise<number | undefined> {
    return (await this.stats(file))?.size;
  }

  protected stats(file: string): Promise<Stats | undefined> {
    return stat(this.pathOf(file)).catch((error) => (codeOf(error) === "ENOENT" ? undefined : Promise.reject(error)));
  }

  list(): Promise<string[]> {
    return readdir(this.folder);
  }

  /** With those one folder down, where a repository keeps the parts of a large GGUF file. */
  async listNested(): Promise<string[]> {
    const names: string[] = [];
    for (const name of await this.list()) {
      const inner = await readdir(join(this.folder, name)).catch(() => undefined);
      for (const path of inner?.map((file) => `${name}/${file}`) ?? [name]) names.push(path);
    }
    return names;
  }

  async prefix(file: string, maxBytes: number): Promise<Prefix | undefined> {
    const fileBytes = await this.fileBytes(file);
    if (fileBytes === undefined) return undefined;
    return { fileBytes, data: await collect(this.read(file, 0, Math.min(maxBytes, fileBytes))) };
  }

  async *read(file: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    const handle = await open(this.pathOf(file));
    try {
      yield* readRange(handle, file, start, end);
    } finally {
      await handle.close();
    }
  }

  async close(): Promise<void> {}
}
