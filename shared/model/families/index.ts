import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { ModelSpec } from "../spec.js";
import { gemma3, gemma3Text } from "./gemma3.js";
import { gpt2 } from "./gpt2.js";
import { llama } from "./llama.js";
import { mistral } from "./mistral.js";
import { phi3 } from "./phi3.js";
import { qwen2, qwen3 } from "./qwen.js";
import { qwen3Moe } from "./qwen3-moe.js";

/** By config.json's `model_type`. */
const FAMILIES: Record<string, (config: object) => ModelSpec> = {
  llama,
  mistral,
  qwen2,
  qwen3,
  qwen3_moe: qwen3Moe,
  phi3,
  gemma3,
  gemma3_text: gemma3Text,
  gpt2,
};

export function specOf(config: Record<string, unknown>): ModelSpec {
  const type = config.model_type;
  if (typeof type !== "string" || !Object.hasOwn(FAMILIES, type)) {
    throw invalid(
      `model type ${quote(type)} is not supported; these families are: ${Object.keys(FAMILIES).join(", ")}`,
    );
  }
  if (config.quantization_config || config.quantization) {
    throw invalid("this checkpoint is already quantised; use the bf16, f16 or f32 original, and choose with --quant");
  }
  const spec = FAMILIES[type](config);
  if (spec.heads % spec.kvHeads !== 0) {
    throw invalid(`config.json is malformed: ${spec.heads} heads cannot share ${spec.kvHeads} key-value heads`);
  }
  return spec;
}
