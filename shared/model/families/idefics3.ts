// Idefics3 and SmolVLM.
import { z } from "zod";
import type { Companions } from "../companions.js";
import type { Readout } from "../parts/readout.js";
import { type GeneratorSpec, hasTiedHead } from "../spec.js";
import { readConfig, size, tokenId } from "./fields.js";
import { LLAMA_SIZES, llama } from "./llama.js";
import { subConfig, vitOf } from "./vit.js";

const VISION_DEFAULTS = { hidden_size: 1152, num_attention_heads: 16, patch_size: 32 };

export function idefics3(config: object, companions: Companions): GeneratorSpec {
  const c = readConfig(config, {
    text_config: z.looseObject({ model_type: z.literal("llama", "only a Llama text model is supported").optional() }),
    vision_config: subConfig,
    scale_factor: size.default(2),
    image_token_id: tokenId.default(128_257),
    tie_word_embeddings: z.boolean().default(false),
  });
  const text = llama({ ...LLAMA_SIZES, ...c.text_config, tie_word_embeddings: c.tie_word_embeddings });
  const tokensModule = `text_model.${text.input.tokensModule}`;
  const { body, finalNorm } = vitOf({ ...VISION_DEFAULTS, ...c.vision_config }, companions, {
    family: "siglip",
    module: "vision_model",
    processor: { filter: "lanczos", tiled: true },
  });
  const output: Readout = {
    kind: "readout",
    norm: finalNorm,
    gathering: { kind: "squares", side: c.scale_factor, averaged: false },
    projections: [{ module: "connector.modality_projection.proj", rows: text.hidden, bias: false }],
  };
  return {
    ...text,
    input: { tokensModule },
    output: {
      ...text.output,
      norm: { ...text.output.norm, module: "text_model.norm" },
      module: hasTiedHead(text) ? tokensModule : text.output.module,
    },
    tower: { ...body, output, placeholders: { token: c.image_token_id, markup: { kind: "grid" }, mutual: false } },
    checkpoint: { ...text.checkpoint, blocksModule: "text_model.layers" },
  };
}
