import type { Config, GgufModel } from "../model.js";
import { whollyRotated } from "./decoder.js";
import { expertsConfig } from "./experts.js";

/** Mistral's and Mixtral's files say this too, and leave their window out. */
export function llama(model: GgufModel, name: string): Config {
  if (!model.metadata[`${name}.expert_count`]) return whollyRotated(model, name, "llama");
  return { ...whollyRotated(model, name, "mixtral"), ...expertsConfig(model, name) };
}
