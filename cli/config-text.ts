// The small text files that configure a gateway: its config file and chat templates.
import { createReadStream } from "node:fs";
import { collect } from "../shared/checkpoint/store.js";
import { formatBytes, MIB } from "../shared/format.js";
import { decodeUserText } from "./user-text.js";

const MAX_FILE_BYTES = 4 * MIB;

/** Errors speak of "it", and the caller names the file. */
export async function readUserFile(path: string): Promise<string> {
  const bytes = await collect(createReadStream(path, { end: MAX_FILE_BYTES }));
  if (bytes.length > MAX_FILE_BYTES) throw new Error(`it is over ${formatBytes(MAX_FILE_BYTES)}`);
  return decodeUserText(bytes, "it");
}

export async function readTemplate(path: string): Promise<string> {
  const { Template } = await import("@huggingface/jinja");
  // Jinja reads any line end as LF, and drops the one that ends the file.
  const source = await readUserFile(path);
  if (!new Template(source).format().includes("messages")) throw new Error("it never mentions the messages");
  return source;
}
