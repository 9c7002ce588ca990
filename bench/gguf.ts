// Writes a Llama or Qwen3 checkpoint as GGUF, rounded as llama.cpp rounds Q8_0 and Q4_0, so that the peer runs the
// same weights. The embedding and head are Q8_0 in both, as Ringlet's head is 8 bits in both.

import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { z } from "zod";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { collect } from "../shared/checkpoint/store.js";
import { parseJsonAs } from "../shared/errors.js";
import { bytesOf, decodeFloats, encodeHalves, FLOAT_BYTES } from "../shared/floats.js";
import { locate } from "../shared/model/manifest.js";
import { headShapeOf } from "../shared/model/spec.js";

export type GgufQuant = "Q8_0" | "Q4_0";

const ALIGNMENT = 32;
const BLOCK = 32;
const TYPES = { F32: { id: 0, blockBytes: 128 }, Q4_0: { id: 2, blockBytes: 18 }, Q8_0: { id: 8, blockBytes: 34 } };

const NAMES: ReadonlyArray<readonly [string | RegExp, string]> = [
  ["embed_tokens", "token_embd"],
  ["lm_head", "output"],
  [/^norm/, "output_norm"],
  ["layers", "blk"],
  ["input_layernorm", "attn_norm"],
  ["post_attention_layernorm", "ffn_norm"],
  ["self_attn.o_proj", "attn_output"],
  [/self_attn\.(\w)_proj/, "attn_$1"],
  [/self_attn\.(\w_norm)/, "attn_$1"],
  [/mlp\.(\w+)_proj/, "ffn_$1"],
];

const u32 = (value: number): Buffer => bytesOf(Uint32Array.of(value));
const u64 = (value: number): Buffer => bytesOf(BigUint64Array.of(BigInt(value)));
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padding = (bytes: number): Buffer => Buffer.alloc((ALIGNMENT - (bytes % ALIGNMENT)) % ALIGNMENT);

function field(key: string, value: number | { float: number } | string | string[]): Buffer {
  if (typeof value === "number") return Buffer.concat([text(key), u32(4), u32(value)]);
  if (typeof value === "string") return Buffer.concat([text(key), u32(8), text(value)]);
  if (!Array.isArray(value)) return Buffer.concat([text(key), u32(6), bytesOf(Float32Array.of(value.float))]);
  return Buffer.concat([text(key), u32(9), u32(8), u64(value.length), Buffer.concat(value.map(text))]);
}

/** Each block's scale, and each value's level counted from zero. */
export function roundAsGguf(values: Float32Array, quant: GgufQuant): { scales: Uint16Array; levels: Int8Array } {
  const scales = new Float32Array(values.length / BLOCK);
  const levels = new Int8Array(values.length);
  for (let block = 0; block < scales.length; block++) {
    let peak = 0;
    for (let i = block * BLOCK; i < (block + 1) * BLOCK; i++)
      if (Math.abs(values[i]) > Math.abs(peak)) peak = values[i];
    scales[block] = quant === "Q8_0" ? Math.abs(peak) / 127 : peak / -8;
    const [inverse, top] = [peak ? 1 / scales[block] : 0, quant === "Q8_0" ? 127 : 7];
    for (let i = block * BLOCK; i < (block + 1) * BLOCK; i++)
      levels[i] = Math.min(top, Math.round(values[i] * inverse));
  }
  return { scales: encodeHalves(scales), levels };
}

function encode(values: Float32Array, type: keyof typeof TYPES): Buffer {
  if (type === "F32") return bytesOf(values);
  const { scales, levels } = roundAsGguf(values, type);
  const { blockBytes } = TYPES[type];
  const out = Buffer.alloc(scales.length * blockBytes);
  for (const [block, scale] of scales.entries()) {
    const at = out.writeUInt16LE(scale, block * blockBytes);
    const own = levels.subarray(block * BLOCK, (block + 1) * BLOCK);
    if (type === "Q8_0") out.set(own, at);
    else for (let i = 0; i < BLOCK / 2; i++) out[at + i] = (own[i] + 8) | ((own[i + BLOCK / 2] + 8) << 4);
  }
  return out;
}

export async function readTensor(model: OpenModel, name: string): Promise<Float32Array> {
  const { file, offset, dtype, shape } = locate(model.manifest, name);
  const bytes = shape.reduce((total, size) => total * size, FLOAT_BYTES[dtype]);
  return decodeFloats(await collect(model.read(file, offset, offset + bytes)), dtype);
}

/** llama.cpp's Llama rotates neighbouring dimensions, where transformers pairs a head's two halves. */
function interleaveHalves(values: Float32Array, columns: number, headDim: number): Float32Array {
  const out = new Float32Array(values.length);
  for (let row = 0; row < values.length / columns; row++) {
    const within = row % headDim;
    const from = row - within + (within >> 1) + ((within % 2) * headDim) / 2;
    out.set(values.subarray(from * columns, (from + 1) * columns), row * columns);
  }
  return out;
}

const tokenizerSchema = z.object({
  model: z.object({
    vocab: z.record(z.string(), z.int()),
    merges: z.array(z.union([z.string(), z.array(z.string())])),
  }),
});

function metadata({ spec, manifest, texts }: OpenModel): Buffer[] {
  const family = z.enum(["llama", "qwen3"]).parse(manifest.config.model_type);
  const { vocab, merges } = parseJsonAs(tokenizerSchema, texts["tokenizer.json"] ?? "", "tokenizer.json").model;
  const [{ mixer, feedForward }] = spec.blocks;
  const tokens = Array.from({ length: spec.vocabulary }, (_, id) => `[PAD${id}]`);
  for (const [piece, id] of Object.entries(vocab)) tokens[id] = piece;
  return [
    field("general.architecture", family),
    field(`${family}.context_length`, spec.maxPositions),
    field(`${family}.embedding_length`, spec.hidden),
    field(`${family}.block_count`, spec.layers),
    field(`${family}.feed_forward_length`, feedForward.intermediate),
    field(`${family}.attention.head_count`, mixer.heads),
    field(`${family}.attention.head_count_kv`, mixer.kvHeads),
    field(`${family}.attention.key_length`, mixer.headDim),
    field(`${family}.attention.value_length`, mixer.headDim),
    field(`${family}.attention.layer_norm_rms_epsilon`, { float: spec.output.norm.epsilon }),
    field(`${family}.rope.freq_base`, { float: (mixer.rope?.frequencies[1] ?? 1) ** (-mixer.headDim / 2) }),
    field("tokenizer.ggml.model", "gpt2"),
    field("tokenizer.ggml.pre", "gpt-2"),
    field("tokenizer.ggml.tokens", tokens),
    field("tokenizer.ggml.merges", merges.length > 0 ? merges.map((merge) => [merge].flat().join(" ")) : ["a b"]),
  ];
}

export async function writeGguf(model: OpenModel, quant: GgufQuant, path: string): Promise<void> {
  const tensors = Object.entries(model.manifest.tensors).map(([source, { shape }]) => {
    const name = NAMES.reduce((renamed, [from, to]) => renamed.replace(from, to), source);
    const type: keyof typeof TYPES = shape.length === 1 ? "F32" : name.startsWith("blk") ? quant : "Q8_0";
    return { source, name, shape, type, bytes: (shape.reduce((a, b) => a * b) / BLOCK) * TYPES[type].blockBytes };
  });
  const fields = metadata(model);
  let offset = 0;
  const infos = tensors.map(({ name, shape, type, bytes }) => {
    const info = [text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(TYPES[type].id), u64(offset)];
    offset += bytes + padding(bytes).length;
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
    for (const { source, name, shape, type, bytes } of tensors) {
      const values = await readTensor(model, source);
      const rotated = model.manifest.config.model_type === "llama" && /attn_[qk]\./.test(name);
      yield Buffer.concat([
        encode(rotated ? interleaveHalves(values, shape[1], headShapeOf(model.spec).headDim) : values, type),
        padding(bytes),
      ]);
    }
  }, createWriteStream(path));
}
