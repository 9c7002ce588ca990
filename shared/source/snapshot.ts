// Everything about a model but its weights: config, tokenizer files, and where each tensor lies.
import { z } from "zod";
import { invalid, parseJsonAs } from "../errors.js";
import { decodeText, formatBytes, MIB } from "../format.js";
import { specOf } from "../model/families/index.js";
import { fileNameSchema, type Manifest, manifestSchema } from "../model/manifest.js";
import { readHeader, type SafetensorsHeader } from "../model/safetensors.js";
import { entriesFor } from "../model/tensor-names.js";
import type { PrefixSource } from "./store.js";

const MAX_TEXT_BYTES = 64 * MIB;
const MAX_WEIGHT_FILES = 1024;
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

async function readHeaders(store: PrefixSource): Promise<Map<string, SafetensorsHeader>> {
  const indexFile = "model.safetensors.index.json";
  const single = await readHeader(store, "model.safetensors");
  if (single) return new Map([["model.safetensors", single]]);
  const index = await readText(store, indexFile);
  if (!index) throw invalid(`it has no model.safetensors or ${indexFile}; GGUF and PyTorch files are not supported`);
  const { weight_map } = parseJsonAs(z.object({ weight_map: z.record(z.string(), fileNameSchema) }), index, indexFile);
  const files = new Set(Object.values(weight_map));
  if (files.size > MAX_WEIGHT_FILES) throw invalid(`${indexFile} names more than ${MAX_WEIGHT_FILES} files`);
  const headers = new Map<string, SafetensorsHeader>();
  for (const file of files) {
    const header = await readHeader(store, file);
    if (!header) throw invalid(`${file}, which ${indexFile} names, is missing`);
    headers.set(file, header);
  }
  return headers;
}

/** Undefined when the store has no config.json, and so is not a model. */
export async function readContents(store: PrefixSource): Promise<Contents | undefined> {
  const configText = await readText(store, "config.json");
  if (configText === undefined) return undefined;
  const config = parseJsonAs(z.looseObject({}), configText, "config.json");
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
