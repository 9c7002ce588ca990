import { z } from "zod";
import type { ModelSpec } from "../spec.js";
import { readConfig } from "./fields.js";
import { llama } from "./llama.js";

function qwen(config: object): ModelSpec {
  readConfig(config, { use_sliding_window: z.literal(false, "sliding windows are not supported").nullish() });
  return llama({ max_position_embeddings: 32768, ...config });
}

export function qwen2(config: object): ModelSpec {
  return { ...qwen(config), bias: { qkv: true, out: false, mlp: false } };
}

export function qwen3(config: object): ModelSpec {
  return { ...qwen({ head_dim: 128, ...config }), qkNorm: true };
}
