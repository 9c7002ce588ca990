import { randomUUID } from "node:crypto";
import { mkdir, open, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

export const PARTIAL_SUFFIX = ".partial";

/** Makes a rename last. Windows and some network file systems cannot, and the rename has happened either way. */
async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, "r").catch(() => undefined);
  await folder?.sync().catch(() => {});
  await folder?.close();
}

/** After a crash or a power cut, the file holds either `data` or what it held before. Its folder is made if need be. */
export async function writeAtomically(
  path: string,
  data: string | Uint8Array | readonly Uint8Array[],
  mode?: number,
): Promise<void> {
  const temporary = `${path}.${randomUUID()}${PARTIAL_SUFFIX}`;
  try {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(temporary, data, { flag: "wx", flush: true, mode });
    await rename(temporary, path);
    await syncFolder(dirname(path));
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => {});
    throw error;
  }
}
