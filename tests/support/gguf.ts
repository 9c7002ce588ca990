// The GGUF files that tests/reference/record_gguf.py made, and a way to write changed ones.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { encodingOf } from "../../shared/checkpoint/encodings/index.js";
import { FolderStore } from "../../shared/checkpoint/folder.js";
import { readGgufHeader } from "../../shared/checkpoint/gguf/header.js";
import { TENSOR_TYPES } from "../../shared/checkpoint/gguf/types.js";
import { bytesOf } from "../../shared/floats.js";
import { NEWER_FAMILIES, scratch, tiny } from "./fixtures.js";

/** Each has the numbers of all its matrices kept. Between them they have every block type. */
export const KEPT = ["llama", "mistral", "qwen2", "qwen3", "gpt2", "phi3", "gemma3", "qwen3_moe"].map(
  (family) => `gguf_${family}`,
);

/** These keep their numbers too. A header has no key for the limit that `gpt_oss_bf16` puts on gate and up. */
export const NEWER_GGUFS = NEWER_FAMILIES.filter((family) => family !== "gpt_oss_bf16").map(
  (family) => `gguf_${family}`,
);

/** The first GGUF file of a tiny model. */
export const ggufOf = (name) =>
  join(
    tiny(name),
    readdirSync(tiny(name)).find((file) => file.endsWith(".gguf")),
  );

export const u32 = (value) => bytesOf(Uint32Array.of(value));
export const u64 = (value) => bytesOf(BigUint64Array.of(BigInt(value)));
export const text = (value) => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padding = (bytes) => Buffer.alloc(-bytes & 31);

function typeOf(values) {
  if (typeof values[0] === "string") return [8, text];
  if (typeof values[0] === "boolean") return [7, (value) => Buffer.of(Number(value))];
  return values.every(Number.isInteger)
    ? [11, (value) => bytesOf(BigInt64Array.of(BigInt(value)))]
    : [6, (value) => bytesOf(Float32Array.of(value))];
}

function field([key, value]) {
  const values = [value].flat();
  const [type, encode] = typeOf(values);
  const start = Array.isArray(value) ? [u32(9), u32(type), u64(values.length)] : [u32(type)];
  return Buffer.concat([text(key), ...start, ...values.map(encode)]);
}

/** A file's keys, and its tensors with their bytes. */
export async function readGguf(path) {
  const { metadata, tensors } = await readGgufHeader(new FolderStore(dirname(path)), basename(path));
  const bytes = readFileSync(path);
  const withBytes = [...tensors].map(([name, location]) => {
    const [{ start, end }] = encodingOf(name, location).spans;
    return { name, dtype: location.dtype, shape: location.shape, bytes: bytes.subarray(start, end) };
  });
  return { metadata, tensors: withBytes };
}

/** A key whose value is undefined is left out. A tensor may state an `offset` that is not where its bytes are. */
export function writeGguf({ metadata, tensors }, path = join(scratch(), "model.gguf")) {
  const fields = Object.entries(metadata).filter(([, value]) => value !== undefined);
  let at = 0;
  const infos = tensors.flatMap(({ name, dtype, shape, bytes, offset = at }) => {
    at += bytes.length + padding(bytes.length).length;
    const type = Object.keys(TENSOR_TYPES).find((id) => TENSOR_TYPES[id] === dtype) ?? dtype;
    return [text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset)];
  });
  const start = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(fields.length)];
  const pieces = [Buffer.concat([...start, ...fields.map(field), ...infos]), ...tensors.map(({ bytes }) => bytes)];
  writeFileSync(path, Buffer.concat(pieces.flatMap((piece) => [piece, padding(piece.length)])));
  return path;
}

/** A copy with some keys changed, and with what `changeTensor` makes of each tensor. */
export async function changedGguf(path, keys, changeTensor = (tensor) => tensor) {
  const { metadata, tensors } = await readGguf(path);
  return writeGguf({ metadata: { ...metadata, ...keys }, tensors: tensors.flatMap(changeTensor) });
}
