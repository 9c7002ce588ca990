// The header of one GGUF file: its keys, and where its tensors lie.
//
// @huggingface/gguf is not used. It drops the byte-order mark that some of Gemma's tokens begin with, and reads zeros
// past the end of a truncated file.
import { invalid } from "../../errors.js";
import { formatBytes, MIB, quote } from "../../format.js";
import { BLOCK_TYPES } from "../encodings/ggml-blocks.js";
import { encodingOf } from "../encodings/index.js";
import type { TensorLocation } from "../location.js";
import { type PrefixSource, refuseLfsPointer } from "../store.js";
import { Cursor, NeedsBytes } from "./cursor.js";
import { isSupported, TENSOR_TYPES, UnsupportedType } from "./types.js";

/** The largest real headers have 16 MiB. A later part of a split file has only a few KiB. */
const READ_BYTES = [MIB / 8, 8 * MIB, 24 * MIB, 64 * MIB];
const MAX_KEYS = 4096;
const MAX_TENSORS = 32_768;
const MAX_NAME_CHARACTERS = 256;
const MAX_DIMENSIONS = 4;
const DEFAULT_ALIGNMENT = 32;

export type Metadata = Readonly<Record<string, unknown>>;

export interface GgufHeader {
  readonly fileBytes: number;
  readonly metadata: Metadata;
  /** Their shapes have the outermost dimension first. */
  readonly tensors: ReadonlyMap<string, TensorLocation>;
}

function checkStart(file: string, data: Buffer): void {
  refuseLfsPointer(file, data, "GGUF");
  if (!"GGUF".startsWith(data.toString("latin1", 0, 4))) throw invalid(`${file} does not begin as a GGUF file does`);
}

/** `count` entries, each of which begins with a name of its own. */
function readNamed<Entry>(cursor: Cursor, count: number, read: (name: string) => Entry): Map<string, Entry> {
  const entries = new Map<string, Entry>();
  while (entries.size < count) {
    const name = cursor.string();
    if (name.length > MAX_NAME_CHARACTERS) throw cursor.malformed(`a name has ${name.length} characters`);
    if (entries.has(name)) throw cursor.malformed(`it has ${quote(name)} twice`);
    entries.set(name, read(name));
  }
  return entries;
}

/** Its offset is counted from the start of the data. */
function readTensor(cursor: Cursor, file: string, name: string): TensorLocation {
  const what = `tensor ${quote(name)}`;
  const dimensions = cursor.u32();
  if (dimensions < 1 || dimensions > MAX_DIMENSIONS) throw cursor.malformed(`${what} has ${dimensions} dimensions`);
  const shape = Array.from({ length: dimensions }, () => cursor.u64()).reverse();
  if (shape.some((size) => size < 1 || size >= 2 ** 31)) throw cursor.malformed(`${what} is [${shape}]`);
  const type = cursor.u32();
  const dtype = TENSOR_TYPES[type] ?? `of type ${type}`;
  if (!isSupported(dtype)) throw new UnsupportedType(`${what} in ${file} is ${dtype}, which is not supported`);
  const [columns, block] = [shape[dimensions - 1], BLOCK_TYPES.get(dtype)?.values ?? 1];
  if (columns % block !== 0) throw cursor.malformed(`${what} has rows of ${columns}, and ${dtype} blocks of ${block}`);
  return { file, dtype, shape, offset: cursor.u64() };
}

function checkPlaces({ tensors, fileBytes }: GgufHeader, file: string): void {
  let last = { name: "", end: 0 };
  for (const [name, location] of [...tensors].sort(([, a], [, b]) => a.offset - b.offset)) {
    const [{ start, end }] = encodingOf(name, location).spans;
    if (start < last.end) throw invalid(`${file} is malformed: ${quote(last.name)} and ${quote(name)} overlap`);
    if (end > fileBytes)
      throw invalid(`${file} is truncated: it has ${fileBytes} bytes, and ${quote(name)} ends at ${end}`);
    last = { name, end };
  }
}

function parse(file: string, data: Buffer, fileBytes: number): GgufHeader {
  const cursor = new Cursor(data, file);
  const [_magic, version] = [cursor.u32(), cursor.u32()];
  if (version !== 2 && version !== 3) {
    throw invalid(`${file} is GGUF version ${version}; only little-endian files of versions 2 and 3 are supported`);
  }
  const [tensorCount, keyCount] = [cursor.u64(), cursor.u64()];
  if (tensorCount > MAX_TENSORS)
    throw cursor.malformed(`it counts ${tensorCount} tensors, over the limit of ${MAX_TENSORS}`);
  if (keyCount > MAX_KEYS) throw cursor.malformed(`it counts ${keyCount} keys, over the limit of ${MAX_KEYS}`);
  const metadata = Object.fromEntries(readNamed(cursor, keyCount, () => cursor.value()));
  const listed = readNamed(cursor, tensorCount, (name) => readTensor(cursor, file, name));

  const alignment = metadata["general.alignment"] ?? DEFAULT_ALIGNMENT;
  if (typeof alignment !== "number" || alignment < 1 || !Number.isInteger(Math.log2(alignment))) {
    throw cursor.malformed(`general.alignment is ${quote(alignment)}, not a power of two`);
  }
  const dataStart = Math.ceil(cursor.at / alignment) * alignment;
  const tensors = new Map<string, TensorLocation>();
  for (const [name, location] of listed) {
    if (location.offset % alignment !== 0)
      throw cursor.malformed(`tensor ${quote(name)} is not aligned to ${alignment} bytes`);
    tensors.set(name, { ...location, offset: dataStart + location.offset });
  }
  const header = { fileBytes, metadata, tensors };
  checkPlaces(header, file);
  return header;
}

/** Reads and checks a file's header. Undefined when there is no such file. */
export async function readGgufHeader(store: PrefixSource, file: string): Promise<GgufHeader | undefined> {
  let needed = 0;
  for (const bytes of READ_BYTES) {
    if (bytes < needed) continue;
    const prefix = await store.prefix(file, bytes);
    if (!prefix) return undefined;
    const { data, fileBytes } = prefix;
    checkStart(file, data);
    try {
      return parse(file, data, fileBytes);
    } catch (error) {
      if (!(error instanceof NeedsBytes)) throw error;
      needed = error.end;
      if (needed > fileBytes)
        throw invalid(`${file} is truncated or damaged: it has ${fileBytes} bytes, and ${error.message}`);
    }
  }
  throw invalid(`${file} is malformed: its header is over ${formatBytes(Math.max(...READ_BYTES))}`);
}
