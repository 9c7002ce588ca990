import { z } from "zod";
import type { Norm } from "../parts/norm.js";
import { ropeOf, ropeParameters } from "../rope.js";
import { headShapeOf, type ModelSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { activation, readConfig, refuse, size, windowsOf } from "./fields.js";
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
  const windows = windowsOf(config, spec.layers, (layer) => (layer + 1) % c.sliding_window_pattern !== 0);
  const local = { rope_theta: c.rope_local_base_freq, rope_parameters: c.rope_parameters?.sliding_attention };
  const localRope = ropeOf(local, headShapeOf(spec).headDim, spec.maxPositions, "rope-window");
  const norm = (module: string): Norm => ({ ...spec.output.norm, gainOffset: 1, module });
  return {
    ...amendBlocks(spec, (layer) => ({
      attention: {
        scale: c.query_pre_attn_scalar ** -0.5,
        qNorm: norm("self_attn.q_norm"),
        kNorm: norm("self_attn.k_norm"),
        ...(windows[layer] && { window: windows[layer], rope: localRope }),
      },
      dense: { activation: c.hidden_activation },
      norms: {
        mixer: { before: norm("input_layernorm"), after: norm("post_attention_layernorm") },
        feedForward: { before: norm("pre_feedforward_layernorm"), after: norm("post_feedforward_layernorm") },
      },
    })),
    input: { ...spec.input, scale: Math.sqrt(spec.hidden) },
    output: { ...spec.output, norm: norm("norm") },
    checkpoint: { ...spec.checkpoint, ignored: /^(vision_tower|multi_modal_projector)\./ },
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
