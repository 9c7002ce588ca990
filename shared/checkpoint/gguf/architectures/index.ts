// From a GGUF header to the config.json that its model was converted from, as far as the file keeps it.
import { z } from "zod";
import { invalid } from "../../../errors.js";
import { quote } from "../../../format.js";
import { readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import type { Layout } from "../roles.js";
import { bert } from "./bert.js";
import { whollyRotated } from "./decoder.js";
import { deepseek2 } from "./deepseek2.js";
import { gemma3 } from "./gemma3.js";
import { gemma4 } from "./gemma4.js";
import { glm4Moe } from "./glm4-moe.js";
import { gptOss } from "./gpt-oss.js";
import { gpt2 } from "./gpt2.js";
import { granite } from "./granite.js";
import { llama } from "./llama.js";
import { minimaxM2 } from "./minimax-m2.js";
import { phi3 } from "./phi3.js";
import { qwen35, qwen35Moe } from "./qwen3-5.js";
import { qwen3Moe } from "./qwen3-moe.js";

export interface Architecture extends Layout {
  config(model: GgufModel, name: string): Config;
}

/** By `general.architecture`. */
export const ARCHITECTURES: Readonly<Record<string, Architecture>> = {
  llama: { config: llama, interleavesHeads: true },
  qwen2: { config: (model, name) => whollyRotated(model, name, "qwen2") },
  qwen3: { config: (model, name) => whollyRotated(model, name, "qwen3") },
  qwen3moe: { config: qwen3Moe },
  qwen35: { config: qwen35, feedForwardNorm: "post_attention_norm" },
  qwen35moe: { config: qwen35Moe, feedForwardNorm: "post_attention_norm" },
  "gpt-oss": { config: gptOss, feedForwardNorm: "post_attention_norm" },
  gemma3: { config: gemma3 },
  gemma4: { config: gemma4 },
  glm4moe: { config: glm4Moe, feedForwardNorm: "post_attention_norm" },
  "minimax-m2": { config: minimaxM2 },
  deepseek2: { config: deepseek2 },
  granite: { config: granite, interleavesHeads: true },
  smollm3: { config: (model, name) => whollyRotated(model, name, "smollm3"), interleavesHeads: true },
  phi3: { config: phi3 },
  gpt2: { config: gpt2 },
  bert: { config: bert },
};

export function architectureOf(metadata: GgufModel["metadata"]): Architecture & { readonly name: string } {
  const k = readKeys(metadata, "general", { architecture: z.string(), type: z.string().default("model") });
  const name = k.architecture;
  if (name === "clip") throw invalid("it is a projector for pictures; name the model's file beside it");
  if (k.type !== "model") throw invalid(`it holds ${quote(k.type)}, not a model`);
  if (!Object.hasOwn(ARCHITECTURES, name)) {
    throw invalid(`architecture ${quote(name)} is not supported; these are: ${Object.keys(ARCHITECTURES).join(", ")}`);
  }
  return { name, ...ARCHITECTURES[name] };
}
