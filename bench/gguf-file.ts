// The GGUF container.
import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { bytesOf } from "../shared/floats.js";
import { bytesAs, encodeAs, type GgmlType, TYPES } from "./ggml-blocks.js";

const ALIGNMENT = 32;

const u32 = (value: number): Buffer => bytesOf(Uint32Array.of(value));
const u64 = (value: number): Buffer => bytesOf(BigUint64Array.of(BigInt(value)));
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padding = (bytes: number): Buffer => Buffer.alloc((ALIGNMENT - (bytes % ALIGNMENT)) % ALIGNMENT);

export type FieldValue = boolean | number | { float: number } | { integers: number[] } | string | string[];

export function field(key: string, value: FieldValue): Buffer {
  if (typeof value === "boolean") return Buffer.concat([text(key), u32(7), Uint8Array.of(Number(value))]);
  if (typeof value === "number") return Buffer.concat([text(key), u32(4), u32(value)]);
  if (typeof value === "string") return Buffer.concat([text(key), u32(8), text(value)]);
  if ("integers" in value) {
    return Buffer.concat([text(key), u32(9), u32(5), u64(value.integers.length), ...value.integers.map(u32)]);
  }
  if ("float" in value) return Buffer.concat([text(key), u32(6), bytesOf(Float32Array.of(value.float))]);
  return Buffer.concat([text(key), u32(9), u32(8), u64(value.length), Buffer.concat(value.map(text))]);
}

export interface GgufTensor {
  readonly name: string;
  readonly shape: readonly number[];
  readonly type: GgmlType;
  /** Its values: all at once, or each expert's. */
  parts(): AsyncIterable<Float32Array>;
}

function tensorBytes({ shape, type }: GgufTensor): number {
  return bytesAs(
    type,
    shape.reduce((a, b) => a * b),
  );
}

export async function writeGgufFile(
  fields: readonly Buffer[],
  tensors: readonly GgufTensor[],
  path: string,
): Promise<void> {
  let offset = 0;
  const infos = tensors.map((tensor) => {
    const { name, shape, type } = tensor;
    const info = [text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(TYPES[type].id), u64(offset)];
    offset += tensorBytes(tensor) + padding(tensorBytes(tensor)).length;
    return Buffer.concat(info);
  });
  const header = Buffer.concat([
    Buffer.from("GGUF"),
    u32(3),
    u64(tensors.length),
    u64(fields.length),
    ...fields,
    ...infos,
  ]);

  await pipeline(async function* () {
    yield Buffer.concat([header, padding(header.length)]);
    for (const tensor of tensors) {
      for await (const values of tensor.parts()) yield encodeAs(tensor.type, values);
      yield padding(tensorBytes(tensor));
    }
  }, createWriteStream(path));
}
