// Everything about a model but its weights: config, tokenizer files, and where each tensor lies.
import { z } from "zod";
import { invalid, parsePythonJsonAs } from "../errors.js";
import { decodeText, formatBytes, MIB, quote } from "../format.js";
import { familyOf, specOf } from "../model/families/index.js";
import { type Manifest, manifestSchema } from "../model/manifest.js";
import { PICTURE_FILES } from "../model/preparation.js";
import {
  configFileOf,
  MODULES_FILE,
  poolsSentences,
  SENTENCE_FILES,
  sentenceModulesIn,
  TOKENIZER_CONFIG,
} from "../model/sentence-modules.js";
import type { ModelSpec } from "../model/spec.js";
import { ADDED_TOKENS_FILE, VOCABULARY_FILE, wordPieceTokenizer } from "../text/word-piece.js";
import { type MakeTexts, textsOf } from "./gguf/tokenizer.js";
import { foldPieces } from "./packed/fold.js";
import type { Scheme } from "./packed/scheme.js";
import { SCHEME_FILES, schemeIn, schemeOf } from "./packed/settings.js";
import { readHeader, type SafetensorsHeader } from "./safetensors.js";
import type { FileSource, PrefixSource } from "./store.js";
import { configFor, entriesFor, markAddedGains } from "./tensor-names.js";
import { RANKS_FILE, tiktokenKeys } from "./tiktoken.js";
import { filesInIndex, filesWithoutIndex, INDEX_FILE, SINGLE_FILE } from "./weight-files.js";

const MAX_TEXT_BYTES = 64 * MIB;
const OPTIONAL_TEXTS = [
  "tokenizer_config.json",
  "special_tokens_map.json",
  "generation_config.json",
  "chat_template.jinja",
];
/** Where a processor kept its chat template before there was chat_template.jinja. */
const PROCESSOR_TEMPLATE = "chat_template.json";
/** Read only for a model that takes pictures. No converted weight depends on them. */
export const PROCESSOR_FILES: readonly string[] = [...PICTURE_FILES, PROCESSOR_TEMPLATE];

export const snapshotSchema = z.object({ manifest: manifestSchema, texts: z.record(z.string(), z.string()) });
export type Snapshot = z.infer<typeof snapshotSchema>;

export type Contents = Pick<Manifest, "config" | "companions" | "quantisation" | "files" | "tensors"> &
  Pick<Snapshot, "texts">;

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
    throw invalid(`it has no ${SINGLE_FILE}, no shards of one, and no GGUF file; PyTorch files are not supported`);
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

/** Nodes get these as JSON, in which Infinity and NaN are null, and the gateway must read what they read. */
async function readJson<T>(store: PrefixSource, file: string, schema: z.ZodType<T>): Promise<T | undefined> {
  const text = await readText(store, file);
  return text === undefined ? undefined : JSON.parse(JSON.stringify(parsePythonJsonAs(schema, text, file)));
}

async function readCompanions(store: PrefixSource, takesPictures: boolean): Promise<Record<string, unknown>> {
  const companions: Record<string, unknown> = {};
  async function add(files: readonly string[]): Promise<void> {
    for (const file of files) {
      const value = await readJson(store, file, z.unknown());
      if (value !== undefined) companions[file] = value;
    }
  }
  await add(takesPictures ? PICTURE_FILES : [MODULES_FILE]);
  const configured = sentenceModulesIn(companions).filter(({ type }) => type === "Pooling" || type === "Dense");
  if (poolsSentences(companions)) await add([...SENTENCE_FILES, ...configured.map(configFileOf)]);
  return companions;
}

/** The rest of that file can be large, and nodes do not need it. */
async function readLengthLimit(store: PrefixSource): Promise<object> {
  return (await readJson(store, TOKENIZER_CONFIG, z.object({ model_max_length: z.unknown().optional() }))) ?? {};
}

/** Their tensors are named after their folders. */
async function addDenseModules(store: PrefixSource, contents: Contents): Promise<void> {
  for (const { type, folder } of sentenceModulesIn(contents.companions ?? {})) {
    if (type !== "Dense") continue;
    const file = `${folder}/${SINGLE_FILE}`;
    const header = await readHeader(store, file);
    if (!header) throw invalid(`${file}, which ${MODULES_FILE} calls for, is missing; PyTorch files are not supported`);
    contents.files[file] = header.fileBytes;
    for (const [name, location] of header.tensors) contents.tensors[`${folder}.${name}`] = location;
  }
}

/** Older GPTQ and AWQ checkpoints say nothing of it in config.json. */
async function readSchemeFile(store: PrefixSource, { tensors }: Contents): Promise<Scheme | undefined> {
  const packed = Object.keys(tensors).find((name) => name.endsWith(".qweight"));
  if (!packed) return undefined;
  for (const [file, method] of SCHEME_FILES) {
    const settings = await readJson(store, file, z.looseObject({}));
    if (settings) return schemeOf({ quant_method: method, ...settings }, file);
  }
  throw invalid(`it has ${quote(packed)}, but no quantization_config in config.json, and no ${SCHEME_FILES[0][0]}`);
}

async function tokenizerFromVocabulary(store: PrefixSource, texts: Contents["texts"]): Promise<string> {
  const vocabulary = await readText(store, VOCABULARY_FILE);
  if (vocabulary === undefined) throw invalid(`it has no tokenizer.json, and no ${VOCABULARY_FILE}`);
  const added = await readText(store, ADDED_TOKENS_FILE);
  return wordPieceTokenizer({ ...texts, [VOCABULARY_FILE]: vocabulary, [ADDED_TOKENS_FILE]: added });
}

async function tokenizerFromRanks(
  store: PrefixSource,
  texts: Contents["texts"],
  { vocabulary }: ModelSpec,
  makeTexts: MakeTexts = async (keys) => textsOf(keys),
): Promise<string> {
  const ranks = await readText(store, RANKS_FILE);
  if (ranks === undefined) throw invalid("it has no tokenizer.json");
  const made = await makeTexts(await tiktokenKeys(ranks, texts[TOKENIZER_CONFIG] ?? "{}", vocabulary));
  return made["tokenizer.json"];
}

/** Undefined when the store has no config.json, and so is not a model. */
export async function readContents(store: FileSource, makeTexts?: MakeTexts): Promise<Contents | undefined> {
  const config = await readJson(store, "config.json", z.looseObject({}));
  if (config === undefined) return undefined;
  // An unsupported family is the error to report, before anything more is downloaded.
  familyOf(config);
  const stated = schemeIn(config);
  const companions = await readCompanions(store, "vision_config" in config);
  const spec = specOf(config, companions);

  if (spec.purpose && !spec.tower) companions[TOKENIZER_CONFIG] = await readLengthLimit(store);

  const contents: Contents = { config, companions, files: {}, tensors: {}, texts: {} };
  for (const [file, header] of await readHeaders(store)) {
    contents.files[file] = header.fileBytes;
    for (const [name, location] of header.tensors) {
      Object.assign(contents.tensors, Object.fromEntries(entriesFor(spec, name, location, stated)));
    }
  }
  markAddedGains(spec, contents.tensors);
  contents.config = configFor(config, contents.tensors);
  const scheme = stated ?? (await readSchemeFile(store, contents));
  if (scheme) {
    const storedSpec = contents.config === config ? spec : specOf(contents.config, companions);
    Object.assign(contents, foldPieces(storedSpec, scheme, contents.tensors));
  }
  await addDenseModules(store, contents);
  const given = await readText(store, "tokenizer.json");
  const texts: Contents["texts"] = {};
  for (const file of spec.tower?.placeholders ? [...OPTIONAL_TEXTS, PROCESSOR_TEMPLATE] : OPTIONAL_TEXTS) {
    const text = await readText(store, file);
    if (text !== undefined) texts[file] = text;
  }
  const tokenizer =
    given ??
    (await (spec.encoder ? tokenizerFromVocabulary(store, texts) : tokenizerFromRanks(store, texts, spec, makeTexts)));
  contents.texts = { "tokenizer.json": tokenizer, ...texts };
  contents.files["tokenizer.json"] = Buffer.byteLength(tokenizer);
  return contents;
}
