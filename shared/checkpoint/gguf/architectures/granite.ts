import { z } from "zod";
import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { whollyRotated } from "./decoder.js";

export function granite(model: GgufModel, name: string): Config {
  const config = whollyRotated(model, name, "granite");
  const k = readKeys(model.metadata, name, {
    embedding_scale: positiveFloat.optional(),
    residual_scale: positiveFloat.optional(),
    logit_scale: positiveFloat.optional(),
    "attention.scale": positiveFloat.optional(),
    "rope.scaling.finetuned": z.literal(true, "Granite without rope is not supported").optional(),
    expert_count: z.literal(0, "Granite's experts are not supported").optional(),
  });
  return {
    ...config,
    embedding_multiplier: k.embedding_scale,
    residual_multiplier: k.residual_scale,
    logits_scaling: k.logit_scale,
    attention_multiplier: k["attention.scale"] ?? 1 / Math.sqrt(config.head_dim),
  };
}
