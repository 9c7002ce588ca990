import { z } from "zod";
import type { Companions } from "../companions.js";
import type { Norm } from "../parts/norm.js";
import { gridSideOf, type Tower } from "../parts/tower.js";
import { pictureSettingsIn } from "../preparation.js";
import { ropeOf, ropeParameters } from "../rope.js";
import { type GeneratorSpec, headShapeOf } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { activation, readConfig, refuse, size, tokenId, windowsOf } from "./fields.js";
import { llama } from "./llama.js";
import { subConfig, vitOf } from "./vit.js";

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

export function gemma3Text(stated: object): GeneratorSpec {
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

function towerOf(config: object, companions: Companions, textHidden: number): Tower {
  const c = readConfig(config, {
    vision_config: subConfig,
    mm_tokens_per_image: size.default(256),
    boi_token_index: tokenId.default(255_999),
    eoi_token_index: tokenId.default(256_000),
    image_token_index: tokenId.default(262_144),
  });
  const { body, finalNorm } = vitOf(c.vision_config, companions, {
    family: "siglip",
    module: "vision_tower.vision_model",
    processor: { filter: "bilinear" },
  });
  const module = "multi_modal_projector";
  const tensors = { weight: `${module}.mm_input_projection_weight` };
  return {
    ...body,
    output: {
      kind: "readout",
      norm: finalNorm,
      gathering: { kind: "squares", side: gridSideOf(body) / Math.sqrt(c.mm_tokens_per_image), averaged: true },
      gatheredNorm: { ...finalNorm, kind: "rms", gainOffset: 1, module: `${module}.mm_soft_emb_norm` },
      projections: [{ module, tensors, rows: textHidden, bias: false, transposed: true }],
    },
    placeholders: {
      token: c.image_token_index,
      markup: { kind: "framed", start: c.boi_token_index, end: c.eoi_token_index },
      mutual: true,
    },
  };
}

/** A checkpoint that has no image processor is served for text alone. */
export function gemma3(config: object, companions: Companions): GeneratorSpec {
  const { text_config, ...tying } = readConfig(config, {
    text_config: subConfig,
    tie_word_embeddings: z.boolean().default(true),
  });
  const text = gemma3Text({ ...text_config, ...tying });
  return pictureSettingsIn(companions) ? { ...text, tower: towerOf(config, companions, text.hidden) } : text;
}
