// A cache file is its content followed by a 16-byte seal: "RINGLET\0", the format version and the
// content's CRC-32, both little-endian uint32. A file without a good seal counts as absent.
import { randomUUID } from "node:crypto";
import { type FileHandle, mkdir, open, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { crc32 } from "node:zlib";
import type { z } from "zod";
import { codeOf, messageOf, RingletError } from "./errors.js";
import { MIB } from "./format.js";
import { PARTIAL_SUFFIX } from "./write-atomically.js";

const CACHE_FORMAT = 1;
const SEAL_BYTES = 16;
const ABANDONED_AFTER_MS = 3_600_000;

export function cacheRoot(cacheDir: string): string {
  return join(cacheDir, `v${CACHE_FORMAT}`);
}

async function sealFor(file: FileHandle, contentBytes: number): Promise<Buffer> {
  const block = Buffer.allocUnsafe(Math.min(contentBytes, MIB));
  let checksum = 0;
  for (let at = 0; at < contentBytes; at += block.length) {
    const { bytesRead } = await file.read(block, 0, Math.min(block.length, contentBytes - at), at);
    checksum = crc32(block.subarray(0, bytesRead), checksum);
  }
  const seal = Buffer.alloc(SEAL_BYTES, "RINGLET\0");
  seal.writeUInt32LE(CACHE_FORMAT, 8);
  seal.writeUInt32LE(checksum, 12);
  return seal;
}

export async function isIntact(path: string): Promise<boolean> {
  const file = await open(path).catch(() => undefined);
  if (!file) return false;
  try {
    const contentBytes = (await file.stat()).size - SEAL_BYTES;
    if (contentBytes < 0) return false;
    const { buffer } = await file.read(Buffer.alloc(SEAL_BYTES), 0, SEAL_BYTES, contentBytes);
    return buffer.equals(await sealFor(file, contentBytes));
  } finally {
    await file.close();
  }
}

/** Undefined when the file is absent or damaged. */
export async function readCacheFile(path: string): Promise<Buffer | undefined> {
  return (await isIntact(path)) ? (await readFile(path)).subarray(0, -SEAL_BYTES) : undefined;
}

/** Undefined when the file is absent, damaged or of another shape. */
export async function readCacheJson<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
  const text = (await readCacheFile(path))?.toString();
  if (text === undefined) return undefined;
  // A large model's snapshot is megabytes, and a gateway reads it while other models stream.
  await nextTurn();
  const value: unknown = JSON.parse(text);
  await nextTurn();
  return schema.safeParse(value).data;
}

export function writeCacheJson(path: string, value: object): Promise<void> {
  const data = Buffer.from(JSON.stringify(value));
  return writeCacheFile(path, data.length, (file) => writeAt(file, data, 0));
}

/** A single write may be short, as it is just before a disk fills. */
export async function writeAt(file: FileHandle, data: Uint8Array, position: number): Promise<void> {
  for (let done = 0; done < data.length; ) {
    done += (await file.write(data, done, data.length - done, position + done)).bytesWritten;
  }
}

/** Lends `use` a new file in `folder`. The name is random because containers share volumes and repeat PIDs. */
export async function withTemporaryFile<T>(
  folder: string,
  use: (file: FileHandle, path: string) => Promise<T>,
): Promise<T> {
  const path = join(folder, randomUUID() + PARTIAL_SUFFIX);
  let file: FileHandle | undefined;
  try {
    await mkdir(folder, { recursive: true });
    file = await open(path, "wx+");
    return await use(file, path);
  } catch (error) {
    await file?.close();
    throw explainDiskError(error, folder);
  } finally {
    if (file) await rm(path, { force: true });
  }
}

function explainDiskError(error: unknown, folder: string): unknown {
  const code = String(codeOf(error));
  if (["ENOSPC", "EDQUOT", "EFBIG"].includes(code)) {
    return new RingletError("exhausted", `the disk that holds ${folder} is full; free some space or set --cache-dir`);
  }
  if (["EACCES", "EPERM", "EROFS", "ENOTDIR", "EEXIST"].includes(code)) {
    return new RingletError("failed", `cannot write to the cache (${messageOf(error)}); set --cache-dir`);
  }
  return error;
}

/** Writes a sealed file atomically. */
export function writeCacheFile(
  path: string,
  contentBytes: number,
  fill: (file: FileHandle) => Promise<void>,
): Promise<void> {
  return withTemporaryFile(dirname(path), async (file, temporary) => {
    await file.truncate(contentBytes);
    await fill(file);
    await writeAt(file, await sealFor(file, contentBytes), contentBytes);
    await file.close();
    await rename(temporary, path).catch(async (error) => {
      // Windows will not replace a file that is open, as it is when another node has just built the same one.
      if (!(await isIntact(path))) throw error;
    });
  });
}

/** Deletes what killed writers left in `folder`. Recent files may belong to a live one. */
export async function sweepAbandoned(folder: string): Promise<void> {
  const names = await readdir(folder).catch(() => []);
  for (const name of names.filter((name) => name.endsWith(PARTIAL_SUFFIX))) {
    const stats = await stat(join(folder, name)).catch(() => undefined);
    if (stats && Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS) await rm(join(folder, name), { force: true });
  }
}
