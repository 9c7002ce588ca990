import { readFile, stat } from "node:fs/promises";
import { codeOf, invalid, messageOf } from "../shared/errors.js";
import { checkFile, MAX_PICTURE_BYTES, tooManyBytes } from "../shared/pictures/limits.js";

async function read(path: string): Promise<Uint8Array> {
  const file = await stat(path);
  // A pipe or a device may never end.
  if (!file.isFile())
    throw invalid(`it is ${file.isDirectory() ? "a folder" : "not a plain file"}; name a picture's file`);
  if (file.size > MAX_PICTURE_BYTES) throw tooManyBytes();
  const bytes = await readFile(path);
  checkFile(bytes);
  return bytes;
}

/** Checks what can be checked without decoding it. */
export async function readPictureFile(path: string): Promise<Uint8Array> {
  if (/^https?:\/\//i.test(path)) throw invalid(`cannot attach ${path}: it is a URL; download it, and name the file`);
  return read(path).catch((error) => {
    const reason = codeOf(error) === "ENOENT" ? "there is no such file" : messageOf(error);
    throw invalid(`cannot attach ${path}: ${reason}`, { cause: error });
  });
}
