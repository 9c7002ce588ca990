import { z } from "zod";
import type { Block } from "../parts/block.js";
import type { Norm } from "../parts/norm.js";
import { ropeOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { activation, layerCount, readConfig, size } from "./fields.js";

/** transformers' defaults. A text model inside a larger config may leave these out. */
export const LLAMA_SIZES = {
  num_hidden_layers: 32,
  hidden_size: 4096,
  intermediate_size: 11_008,
  num_attention_heads: 32,
  vocab_size: 32_000,
};

/**
 * Defaults are those that transformers supplies for a field that config.json leaves out. `rotatedShare` is the part
 * of each head that rope turns.
 */
export function llama(config: object, rotatedShare = 1): GeneratorSpec {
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
  });
  const headDim = c.head_dim ?? Math.floor(c.hidden_size / c.num_attention_heads);
  const rope = ropeOf(config, Math.floor(headDim * rotatedShare), c.max_position_embeddings);
  const norm = (module: string): Norm => ({ kind: "rms", epsilon: c.rms_norm_eps, module });
  const block: Block = {
    mixer: {
      kind: "attention",
      heads: c.num_attention_heads,
      kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
      headDim,
      rope,
      qkvModules: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
      qkvBias: c.attention_bias,
      outModule: "self_attn.o_proj",
      outBias: c.attention_bias,
    },
    feedForward: {
      kind: "dense",
      intermediate: c.intermediate_size,
      activation: c.hidden_act,
      gated: true,
      upModules: ["mlp.gate_proj", "mlp.up_proj"],
      downModule: "mlp.down_proj",
      bias: c.mlp_bias,
    },
    norms: { mixer: { before: norm("input_layernorm") }, feedForward: { before: norm("post_attention_layernorm") } },
  };
  return {
    input: { tokensModule: "embed_tokens" },
    blocks: Array.from({ length: c.num_hidden_layers }, () => block),
    output: { kind: "logits", norm: norm("norm"), module: c.tie_word_embeddings ? "embed_tokens" : "lm_head" },
    layers: c.num_hidden_layers,
    hidden: c.hidden_size,
    vocabulary: c.vocab_size,
    maxPositions: Math.max(c.max_position_embeddings, rope.positions ?? 0),
    checkpoint: { blocksModule: "layers", transposed: false },
  };
}
