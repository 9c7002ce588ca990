import { readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { decoder } from "./decoder.js";
import { expertsConfig, sigmoidGating } from "./experts.js";

export function minimaxM2(model: GgufModel, name: string): Config {
  readKeys(model.metadata, name, { expert_gating_func: sigmoidGating.optional() });
  return { ...decoder(model, name), ...expertsConfig(model, name), model_type: "minimax_m2" };
}
