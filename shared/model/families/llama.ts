import { z } from "zod";
import { ropeFields, ropeOf } from "../rope.js";
import type { ModelSpec } from "../spec.js";
import { activation, layerCount, readConfig, size } from "./fields.js";

/** Defaults are those that transformers supplies for a field that config.json leaves out. */
export function llama(config: object): ModelSpec {
  const c = readConfig(config, {
    num_hidden_layers: layerCount,
    hidden_size: size,
    intermediate_size: size,
    vocab_size: size,
    num_attention_heads: size,
    num_key_value_heads: size.nullish(),
    head_dim: size.nullish(),
    max_position_embeddings: size.default(2048),
    rms_norm_eps: z.number().positive().default(1e-6),
    hidden_act: activation.default("silu"),
    attention_bias: z.boolean().default(false),
    mlp_bias: z.boolean().default(false),
    tie_word_embeddings: z.boolean().default(false),
    ...ropeFields,
  });
  const headDim = c.head_dim ?? Math.floor(c.hidden_size / c.num_attention_heads);
  return {
    layers: c.num_hidden_layers,
    hidden: c.hidden_size,
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headDim,
    intermediate: c.intermediate_size,
    vocabulary: c.vocab_size,
    maxPositions: c.max_position_embeddings,
    norm: { kind: "rms", epsilon: c.rms_norm_eps },
    qkNorm: false,
    activation: c.hidden_act,
    gated: true,
    rope: ropeOf(c, headDim),
    bias: { qkv: c.attention_bias, out: c.attention_bias, mlp: c.mlp_bias },
    tiedHead: c.tie_word_embeddings,
    names: {
      embedding: "embed_tokens",
      layers: "layers",
      attentionNorm: "input_layernorm",
      qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
      out: "self_attn.o_proj",
      mlpNorm: "post_attention_layernorm",
      up: ["mlp.gate_proj", "mlp.up_proj"],
      down: "mlp.down_proj",
      finalNorm: "norm",
      transposed: false,
      ignored: /\.rotary_emb\.inv_freq$/,
    },
  };
}
