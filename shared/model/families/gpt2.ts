import { z } from "zod";
import type { ModelSpec } from "../spec.js";
import { activation, layerCount, readConfig, size } from "./fields.js";

export function gpt2(config: object): ModelSpec {
  const c = readConfig(config, {
    n_layer: layerCount.default(12),
    n_embd: size.default(768),
    n_head: size.default(12),
    n_inner: size.nullish(),
    n_positions: size.default(1024),
    vocab_size: size.default(50257),
    layer_norm_epsilon: z.number().positive().default(1e-5),
    activation_function: activation.default("gelu_tanh"),
    tie_word_embeddings: z.boolean().default(true),
    scale_attn_weights: z.literal(true, "unscaled attention is not supported").optional(),
    scale_attn_by_inverse_layer_idx: z.literal(false, "scaling by layer is not supported").optional(),
  });
  return {
    layers: c.n_layer,
    hidden: c.n_embd,
    heads: c.n_head,
    kvHeads: c.n_head,
    headDim: Math.floor(c.n_embd / c.n_head),
    intermediate: c.n_inner ?? 4 * c.n_embd,
    vocabulary: c.vocab_size,
    maxPositions: c.n_positions,
    norm: { kind: "layer", epsilon: c.layer_norm_epsilon },
    qkNorm: false,
    activation: c.activation_function,
    gated: false,
    bias: { qkv: true, out: true, mlp: true },
    tiedHead: c.tie_word_embeddings,
    names: {
      embedding: "wte",
      positions: "wpe",
      layers: "h",
      attentionNorm: "ln_1",
      qkv: ["attn.c_attn"],
      out: "attn.c_proj",
      mlpNorm: "ln_2",
      up: ["mlp.c_fc"],
      down: "mlp.c_proj",
      finalNorm: "ln_f",
      transposed: true,
      ignored: /\.attn\.bias$/,
    },
  };
}
