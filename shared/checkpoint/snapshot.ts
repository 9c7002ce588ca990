// Everything about a model but its weights: config, tokenizer files, and where each tensor lies.
import { z } from "zod";
import { invalid, parsePythonJsonAs } from "../errors.js";
import { decodeText, formatBytes, MIB, quote } from "../format.js";
import { specOf } from "../model/families/index.js";
import { type Manifest, manifestSchema } from "../model/manifest.js";
import { readHeader, type SafetensorsHeader } from "./safetensors.js";
import type { FileSource, PrefixSource } from "./store.js";
import { entriesFor } from "./tensor-names.js";
import { filesInIndex, filesWithoutIndex, INDEX_FILE, SINGLE_FILE } from "./weight-files.js";

const MAX_TEXT_BYTES = 64 * MIB;
const OPTIONAL_TEXTS = [
  "tokenizer_config.json",
  "special_tokens_map.json",
  "generation_config.json",
  "chat_template.jinja",
];

export const snapshotSchema = z.object({ manifest: manifestSchema, texts: z.record(z.string(), z.string()) });
export type Snapshot = z.infer<typeof snapshotSchema>;

type Contents = Pick<Manifest, "config" | "files" | "tensors"> & Pick<Snapshot, "texts">;

async function readText(store: PrefixSource, file: string): Promise<string | undefined> {
  const prefix = await store.prefix(file, MAX_TEXT_BYTES);
  if (prefix && prefix.fileBytes > MAX_TEXT_BYTES) throw invalid(`${file} is over ${formatBytes(MAX_TEXT_BYTES)}`);
  return prefix && decodeText(prefix.data);
}

async function readHeaders(store: FileSource): Promise<Map<string, SafetensorsHeader>> {
  const single = await readHeader(store, SINGLE_FILE);
  if (single) return new Map([[SINGLE_FILE, single]]);
  const index = await readText(store, INDEX_FILE);
  const files = index ? filesInIndex(index) : filesWithoutIndex(await store.list());
  if (files.length === 0) {
    throw invalid(`it has no ${SINGLE_FILE}, and no shards of one; GGUF and PyTorch files are not supported`);
  }
  const headers = new Map<string, SafetensorsHeader>();
  for (const file of files) {
    const header = await readHeader(store, file);
    if (!header)
      throw invalid(index ? `${file}, which ${INDEX_FILE} names, is missing` : `the shard ${file} is missing`);
    headers.set(file, header);
  }
  if (!index) checkDistinct(headers);
  return headers;
}

/** With no index, nothing says which of two copies of a tensor is meant. */
function checkDistinct(headers: ReadonlyMap<string, SafetensorsHeader>): void {
  const holders = new Map<string, string>();
  for (const [file, { tensors }] of headers) {
    for (const name of tensors.keys()) {
      const other = holders.get(name);
      if (other) throw invalid(`${other} and ${file} both hold ${quote(name)}; remove one, or add ${INDEX_FILE}`);
      holders.set(name, file);
    }
  }
}

/** Undefined when the store has no config.json, and so is not a model. */
export async function readContents(store: FileSource): Promise<Contents | undefined> {
  const configText = await readText(store, "config.json");
  if (configText === undefined) return undefined;
  const stated = parsePythonJsonAs(z.looseObject({}), configText, "config.json");
  // Nodes get the config as JSON, in which Infinity and NaN are null, and the gateway must read what they read.
  const config: typeof stated = JSON.parse(JSON.stringify(stated));
  // An unsupported family is the error to report, before anything more is downloaded.
  const spec = specOf(config);

  const contents: Contents = { config, files: {}, tensors: {}, texts: {} };
  for (const [file, header] of await readHeaders(store)) {
    contents.files[file] = header.fileBytes;
    for (const [name, location] of header.tensors) {
      Object.assign(contents.tensors, Object.fromEntries(entriesFor(spec, name, location)));
    }
  }
  const tokenizer = await readText(store, "tokenizer.json");
  if (tokenizer === undefined) throw invalid("it has no tokenizer.json");
  contents.texts["tokenizer.json"] = tokenizer;
  contents.files["tokenizer.json"] = Buffer.byteLength(tokenizer);
  for (const file of OPTIONAL_TEXTS) {
    const text = await readText(store, file);
    if (text !== undefined) contents.texts[file] = text;
  }
  return contents;
}
