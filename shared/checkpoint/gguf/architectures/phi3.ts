import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { decoder } from "./decoder.js";

export function phi3(model: GgufModel, name: string): Config {
  const config = decoder(model, name);
  const k = readKeys(model.metadata, name, {
    "attention.sliding_window": z.int().min(0).optional(),
    "rope.scaling.original_context_length": size.optional(),
  });
  return {
    ...config,
    model_type: "phi3",
    sliding_window: k["attention.sliding_window"] || undefined,
    original_max_position_embeddings: k["rope.scaling.original_context_length"] ?? config.max_position_embeddings,
  };
}
