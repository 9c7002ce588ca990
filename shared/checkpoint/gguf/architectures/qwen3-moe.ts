import type { Config, GgufModel } from "../model.js";
import { whollyRotated } from "./decoder.js";
import { expertsConfig } from "./experts.js";

export function qwen3Moe(model: GgufModel, name: string): Config {
  return { ...whollyRotated(model, name, "qwen3_moe"), ...expertsConfig(model, name), norm_topk_prob: true };
}
