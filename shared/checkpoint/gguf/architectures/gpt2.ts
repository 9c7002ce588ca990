import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { sizesOf } from "./decoder.js";

export function gpt2(model: GgufModel, name: string): Config {
  const sizes = sizesOf(model, name);
  const { layer_norm_epsilon } = readKeys(model.metadata, `${name}.attention`, { layer_norm_epsilon: positiveFloat });
  return {
    model_type: "gpt2",
    n_layer: sizes.num_hidden_layers,
    n_embd: sizes.hidden_size,
    n_head: sizes.num_attention_heads,
    n_inner: sizes.intermediate_size,
    n_positions: sizes.max_position_embeddings,
    vocab_size: sizes.vocab_size,
    tie_word_embeddings: sizes.tie_word_embeddings,
    layer_norm_epsilon,
  };
}
