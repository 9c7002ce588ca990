import { z } from "zod";
import { ropeOf, ropeParameters } from "../rope.js";
import type { ModelSpec } from "../spec.js";
import { activation, readConfig, refuse, size, windowOf } from "./fields.js";
import { llama } from "./llama.js";

/** The published multimodal configs state only what differs from these. */
const DEFAULTS = {
  vocab_size: 262_208,
  hidden_size: 2304,
  intermediate_size: 9216,
  num_hidden_layers: 26,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
  sliding_window: 4096,
  tie_word_embeddings: true,
};

export function gemma3Text(stated: object): ModelSpec {
  const config = { ...DEFAULTS, ...stated };
  refuse(config, "softcapping", "attn_logit_softcapping", "final_logit_softcapping");
  refuse(config, "bidirectional attention", "use_bidirectional_attention");
  const c = readConfig(config, {
    hidden_activation: activation.default("gelu_tanh"),
    query_pre_attn_scalar: z.number().positive().default(256),
    sliding_window_pattern: size.default(6),
    rope_theta: z.number().positive().default(1_000_000),
    rope_local_base_freq: z.number().positive().default(10_000),
    rope_parameters: z.object({ full_attention: ropeParameters, sliding_attention: ropeParameters }).nullish(),
  });
  const spec = llama({ ...config, rope_theta: c.rope_theta, rope_parameters: c.rope_parameters?.full_attention });
  const window = windowOf(config, spec.layers, (layer) => (layer + 1) % c.sliding_window_pattern !== 0);
  const localRope = { rope_theta: c.rope_local_base_freq, rope_parameters: c.rope_parameters?.sliding_attention };
  return {
    ...spec,
    norm: { ...spec.norm, gainOffset: 1 },
    qkNorm: true,
    activation: c.hidden_activation,
    embeddingScale: Math.sqrt(spec.hidden),
    attentionScale: c.query_pre_attn_scalar ** -0.5,
    window: window && { ...window, rope: ropeOf(localRope, spec.headDim, spec.maxPositions) },
    names: {
      ...spec.names,
      mlpNorm: "pre_feedforward_layernorm",
      branchNorms: { attention: "post_attention_layernorm", mlp: "post_feedforward_layernorm" },
      ignored: /^(vision_tower|multi_modal_projector)\./,
    },
  };
}

/** The text part of a multimodal checkpoint. */
export function gemma3(config: object): ModelSpec {
  const { text_config, ...tying } = readConfig(config, {
    text_config: z.looseObject({}).nullish(),
    tie_word_embeddings: z.boolean().default(true),
  });
  return gemma3Text({ ...text_config, ...tying });
}
