import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Companions } from "../companions.js";
import type { Readout } from "../parts/readout.js";
import type { GeneratorSpec } from "../spec.js";
import { anyActivation, readConfig, tokenId } from "./fields.js";
import { LLAMA_SIZES, llama } from "./llama.js";
import { mistral } from "./mistral.js";
import { qwen2, qwen3 } from "./qwen.js";
import { vitOf } from "./vit.js";

const TEXT_FAMILIES = { llama, mistral, qwen2, qwen3 };

export function llava(config: object, companions: Companions): GeneratorSpec {
  const c = readConfig(config, {
    text_config: z.looseObject({ model_type: z.enum(["llama", "mistral", "qwen2", "qwen3"]).default("llama") }),
    vision_config: z.looseObject({
      model_type: z.enum(["clip_vision_model", "siglip_vision_model"]).default("clip_vision_model"),
    }),
    image_token_index: tokenId.default(32_000),
    projector_hidden_act: anyActivation.default("gelu"),
    multimodal_projector_bias: z.boolean().default(true),
    vision_feature_layer: z.int("only one layer of the tower can be used").default(-2),
    vision_feature_select_strategy: z.enum(["default", "full"]).default("default"),
    tie_word_embeddings: z.boolean().optional(),
  });
  const tying = c.tie_word_embeddings && { tie_word_embeddings: true };
  const text = TEXT_FAMILIES[c.text_config.model_type]({ ...LLAMA_SIZES, ...c.text_config, ...tying });
  const { body } = vitOf(c.vision_config, companions, {
    family: c.vision_config.model_type === "clip_vision_model" ? "clip" : "siglip",
    module: "vision_tower.vision_model",
    processor: { filter: "bicubic" },
  });
  // It counts the embeddings as layer 0.
  const used = c.vision_feature_layer < 0 ? body.blocks.length + 1 + c.vision_feature_layer : c.vision_feature_layer;
  if (used < 1 || used > body.blocks.length) {
    throw invalid(`config.json is malformed: the tower has no vision_feature_layer ${c.vision_feature_layer}`);
  }
  const shape = { rows: text.hidden, bias: c.multimodal_projector_bias };
  const output: Readout = {
    kind: "readout",
    gathering: { kind: "each" },
    projections: [
      { module: "multi_modal_projector.linear_1", ...shape, activation: c.projector_hidden_act },
      { module: "multi_modal_projector.linear_2", ...shape },
    ],
  };
  return {
    ...text,
    tower: {
      ...body,
      blocks: body.blocks.slice(0, used),
      output,
      dropsClass: c.vision_feature_select_strategy === "default",
      placeholders: { token: c.image_token_index, markup: { kind: "bare" }, mutual: false },
    },
    checkpoint: { ...text.checkpoint, ignored: /^vision_tower\./ },
  };
}
