// What the architectures share in reading a header.
import { z } from "zod";
import { invalid } from "../../../errors.js";
import { layerCount, size } from "../../../model/families/fields.js";
import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { RANKING } from "../pooling.js";
import { ropeScalingOf } from "./rope-scaling.js";

/** One size for all the layers, or a list of each one's. */
export const layerSizes = z.union([size.transform((value) => [value]), z.array(size).min(1).max(1024)]);

const sharedSize = layerSizes
  .refine((sizes) => new Set(sizes).size === 1, "sizes that differ from layer to layer are not supported")
  .transform(([first]) => first);

/** A key that no file may have. */
export function absent(feature: string): z.ZodOptional<z.ZodNever> {
  return z.never(`${feature} is not supported`).optional();
}

type Sizes = Readonly<
  Record<
    | "num_hidden_layers"
    | "max_position_embeddings"
    | "hidden_size"
    | "intermediate_size"
    | "num_attention_heads"
    | "vocab_size",
    number
  >
> & { readonly tie_word_embeddings: boolean };

export function sizesOf({ metadata, tensors }: GgufModel, name: string): Sizes {
  const k = readKeys(metadata, name, {
    block_count: layerCount,
    context_length: size,
    embedding_length: size,
    feed_forward_length: sharedSize,
    "attention.head_count": sharedSize,
  });
  const embedding = tensors.get("token_embd.weight");
  if (!embedding) throw invalid('it has no tensor "token_embd.weight"');
  return {
    num_hidden_layers: k.block_count,
    max_position_embeddings: k.context_length,
    hidden_size: k.embedding_length,
    intermediate_size: k.feed_forward_length,
    num_attention_heads: k["attention.head_count"],
    vocab_size: embedding.shape[0],
    tie_word_embeddings: !tensors.has("output.weight"),
  };
}

export type Decoder = Sizes &
  Config & { readonly head_dim: number; readonly partial_rotary_factor: number; readonly rope_scaling?: Config };

export function decoder(model: GgufModel, name: string): Decoder {
  const sizes = sizesOf(model, name);
  const k = readKeys(model.metadata, name, {
    "attention.head_count_kv": sharedSize.optional(),
    "attention.key_length": size.optional(),
    "attention.layer_norm_rms_epsilon": positiveFloat,
    "attention.causal": z.literal(true, "a decoder with bidirectional attention is not supported").optional(),
    "rope.freq_base": positiveFloat.optional(),
    "rope.dimension_count": size.optional(),
    pooling_type: z
      .int()
      .max(RANKING - 1, "a decoder that reranks is not supported")
      .optional(),
  });
  const headDim = k["attention.key_length"] ?? Math.floor(sizes.hidden_size / sizes.num_attention_heads);
  return {
    ...sizes,
    num_key_value_heads: k["attention.head_count_kv"] ?? sizes.num_attention_heads,
    head_dim: headDim,
    rms_norm_eps: k["attention.layer_norm_rms_epsilon"],
    rope_theta: k["rope.freq_base"],
    rope_scaling: ropeScalingOf(model, name),
    partial_rotary_factor: (k["rope.dimension_count"] ?? headDim) / headDim,
    attention_bias: model.tensors.has("blk.0.attn_output.bias"),
    mlp_bias: model.tensors.has("blk.0.ffn_down.bias"),
  };
}

export function whollyRotated(model: GgufModel, name: string, type: string): Decoder {
  const config = decoder(model, name);
  if (config.partial_rotary_factor !== 1) throw invalid(`${name}.rope.dimension_count must be the size of a head`);
  return { ...config, model_type: type };
}
