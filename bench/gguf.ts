// Writes a Llama, Qwen3 or Qwen3 MoE checkpoint as GGUF, so that Ringlet and the peer can run one file.

import { z } from "zod";
import { checkpointOf } from "../shared/checkpoint/checkpoint.js";
import { valuesIn } from "../shared/checkpoint/location.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { parseJsonAs } from "../shared/errors.js";
import { hasTiedHead, headShapeOf, type ModelSpec } from "../shared/model/spec.js";
import { type GgmlType, TYPES } from "./ggml-blocks.js";
import { field, type GgufTensor, writeGgufFile } from "./gguf-file.js";

const FAMILIES = { llama: "llama", qwen3: "qwen3", qwen3_moe: "qwen3moe" };

const FILE_TYPE_NUMBERS: Readonly<Record<GgufQuant, number>> = { Q4_0: 2, Q8_0: 7, Q4_K_M: 15 };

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
  ["mlp.gate.", "ffn_gate_inp."],
  [/mlp\.experts\.\d+\.(\w+)_proj/, "ffn_$1_exps"],
  [/mlp\.(\w+)_proj/, "ffn_$1"],
];

export async function readTensor(model: OpenModel, name: string): Promise<Float32Array> {
  const values = new Float32Array(valuesIn(model.manifest.tensors[name].shape));
  let at = 0;
  for await (const some of checkpointOf(model.manifest, model.read).floats(name, {
    from: 0,
    to: values.length,
    columns: 1,
  })) {
    values.set(some, at);
    at += some.length;
  }
  return values;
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

function metadata({ spec, manifest, texts }: OpenModel, quant: GgufQuant): Buffer[] {
  const family = FAMILIES[z.enum(["llama", "qwen3", "qwen3_moe"]).parse(manifest.config.model_type)];
  const { vocab, merges } = parseJsonAs(tokenizerSchema, texts["tokenizer.json"] ?? "", "tokenizer.json").model;
  const [{ mixer, feedForward }] = spec.blocks;
  if (mixer.kind !== "attention" || feedForward.kind === "paired")
    throw new Error("its blocks cannot be written as GGUF");
  const tokens = Array.from({ length: spec.vocabulary }, (_, id) => `[PAD${id}]`);
  for (const [piece, id] of Object.entries(vocab)) tokens[id] = piece;
  // llama.cpp needs a merge.
  if (merges.length === 0) tokens[tokens.length - 1] = "ab";
  return [
    field("general.architecture", family),
    field("general.file_type", FILE_TYPE_NUMBERS[quant]),
    field(`${family}.context_length`, spec.maxPositions),
    field(`${family}.embedding_length`, spec.hidden),
    field(`${family}.block_count`, spec.layers),
    field(`${family}.feed_forward_length`, feedForward.intermediate),
    ...(feedForward.kind === "experts"
      ? [
          field(`${family}.expert_count`, feedForward.count),
          field(`${family}.expert_used_count`, feedForward.active),
          field(`${family}.expert_feed_forward_length`, feedForward.intermediate),
        ]
      : []),
    field(`${family}.attention.head_count`, mixer.heads),
    field(`${family}.attention.head_count_kv`, mixer.kvHeads),
    field(`${family}.attention.key_length`, mixer.headDim),
    field(`${family}.attention.value_length`, mixer.headDim),
    field(`${family}.attention.layer_norm_rms_epsilon`, { float: spec.output.norm?.epsilon ?? 0 }),
    field(`${family}.rope.freq_base`, { float: (mixer.rope?.frequencies[1] ?? 1) ** (-mixer.headDim / 2) }),
    field("tokenizer.ggml.model", "gpt2"),
    field("tokenizer.ggml.pre", "gpt-2"),
    field("tokenizer.ggml.tokens", tokens),
    field("tokenizer.ggml.merges", merges.length > 0 ? merges.map((merge) => [merge].flat().join(" ")) : ["a b"]),
  ];
}

export type GgufQuant = "Q8_0" | "Q4_0" | "Q4_K_M";

/** Q4_K_M gives more bits to the first and last eighth of the layers, and to every third between them. */
function getsMoreBits(layer: number, layers: number): boolean {
  const eighth = Math.floor(layers / 8);
  return layer < eighth || layer >= Math.floor((7 * layers) / 8) || (layer - eighth) % 3 === 2;
}

/** As llama-quantize chooses it, for rows that 256 divides. */
function matrixTypeOf(name: string, quant: GgufQuant, spec: ModelSpec): GgmlType {
  if (quant === "Q8_0") return quant;
  if (name === (hasTiedHead(spec) ? "token_embd.weight" : "output.weight")) return "Q6_K";
  if (quant === "Q4_0") return quant;
  const layer = /^blk\.(\d+)\.(attn_v|ffn_down)/.exec(name)?.[1];
  return layer && getsMoreBits(Number(layer), spec.layers) ? "Q6_K" : "Q4_K";
}

function tensorsOf(model: OpenModel, quant: GgufQuant): GgufTensor[] {
  const { manifest, spec } = model;
  const inOrder = Object.keys(manifest.tensors).sort(new Intl.Collator("en", { numeric: true }).compare);
  const byName = new Map<string, string[]>();
  for (const source of inOrder) {
    const name = NAMES.reduce((renamed, [from, to]) => renamed.replace(from, to), source);
    byName.set(name, [...(byName.get(name) ?? []), source]);
  }
  return Array.from(byName, ([name, sources]) => {
    const each = manifest.tensors[sources[0]].shape;
    const shape = name.includes("_exps") ? [sources.length, ...each] : each;
    const chosen = matrixTypeOf(name, quant, spec);
    const matrixType = shape[shape.length - 1] % TYPES[chosen].values === 0 ? chosen : "Q8_0";
    const type = shape.length === 1 || name.includes("gate_inp") ? "F32" : matrixType;
    const rotated = manifest.config.model_type === "llama" && /attn_[qk]\./.test(name);
    async function* parts(): AsyncGenerator<Float32Array> {
      for (const source of sources) {
        const values = await readTensor(model, source);
        yield rotated ? interleaveHalves(values, shape[1], headShapeOf(spec).headDim) : values;
      }
    }
    return { name, shape, type, parts };
  });
}

export function writeGguf(model: OpenModel, quant: GgufQuant, path: string): Promise<void> {
  return writeGgufFile(metadata(model, quant), tensorsOf(model, quant), path);
}
