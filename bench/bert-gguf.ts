// Writes a BERT that pools by the mean as GGUF, with the types that llama.cpp's converter gives its tensors.
import { z } from "zod";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { parseJsonAs } from "../shared/errors.js";
import { readTensor } from "./gguf.js";
import { field, type GgufTensor, writeGgufFile } from "./gguf-file.js";

export type BertType = "F16" | "Q8_0";

const MEAN_POOLING = 1;
const NAMES: ReadonlyArray<readonly [string | RegExp, string]> = [
  ["embeddings.word_embeddings", "token_embd"],
  ["embeddings.position_embeddings", "position_embd"],
  ["embeddings.token_type_embeddings", "token_types"],
  ["embeddings.LayerNorm", "token_embd_norm"],
  ["encoder.layer", "blk"],
  [/attention\.self\.(\w)\w+/, "attn_$1"],
  ["attention.output.dense", "attn_output"],
  ["attention.output.LayerNorm", "attn_output_norm"],
  ["intermediate.dense", "ffn_up"],
  ["output.dense", "ffn_down"],
  ["output.LayerNorm", "layer_output_norm"],
];
const SPECIAL_TOKENS = { bos: "[CLS]", seperator: "[SEP]", unknown: "[UNK]", padding: "[PAD]", mask: "[MASK]" };

const tokenizerSchema = z.object({ model: z.object({ vocab: z.record(z.string(), z.int()) }) });

/** llama.cpp marks the pieces that start a word, where WordPiece marks those that do not. */
function respelled(piece: string): string {
  if (/^\[.*\]$/.test(piece)) return piece;
  return piece.startsWith("##") ? piece.slice(2) : `▁${piece}`;
}

function metadata({ spec, texts }: OpenModel): Buffer[] {
  const { vocab } = parseJsonAs(tokenizerSchema, texts["tokenizer.json"] ?? "", "tokenizer.json").model;
  const tokens: string[] = [];
  for (const [piece, id] of Object.entries(vocab)) tokens[id] = respelled(piece);
  const [{ mixer, feedForward }] = spec.blocks;
  if (mixer.kind !== "attention" || feedForward.kind !== "dense") throw new Error("it is not a BERT");
  return [
    field("general.architecture", "bert"),
    field("bert.context_length", spec.input.positions?.count ?? 0),
    field("bert.embedding_length", spec.hidden),
    field("bert.block_count", spec.layers),
    field("bert.feed_forward_length", feedForward.intermediate),
    field("bert.attention.head_count", mixer.heads),
    field("bert.attention.layer_norm_epsilon", { float: spec.input.norm?.epsilon ?? 0 }),
    field("bert.attention.causal", false),
    field("bert.pooling_type", MEAN_POOLING),
    field("tokenizer.ggml.model", "bert"),
    field("tokenizer.ggml.token_type_count", spec.input.types?.count ?? 0),
    field("tokenizer.ggml.tokens", tokens),
    ...Object.entries(SPECIAL_TOKENS).map(([name, piece]) => field(`tokenizer.ggml.${name}_token_id`, vocab[piece])),
  ];
}

export function writeBertGguf(model: OpenModel, matrixType: BertType, path: string): Promise<void> {
  const used = Object.entries(model.manifest.tensors).filter(([source]) => !/^pooler|position_ids$/.test(source));
  const tensors = used.map(([source, { shape }]): GgufTensor => {
    const name = NAMES.reduce((renamed, [from, to]) => renamed.replace(from, to), source);
    const type = shape.length === 1 || /^(position_embd|token_types)/.test(name) ? "F32" : matrixType;
    async function* parts(): AsyncGenerator<Float32Array> {
      yield await readTensor(model, source);
    }
    return { name, shape, type, parts };
  });
  return writeGgufFile(metadata(model), tensors, path);
}
