import { z } from "zod";
import type { ModelSpec } from "../spec.js";
import { readConfig, windowOf } from "./fields.js";
import { llama } from "./llama.js";

function qwen(stated: object): ModelSpec {
  const config = { max_position_embeddings: 32768, sliding_window: 4096, ...stated };
  const c = readConfig(config, { use_sliding_window: z.boolean().nullish(), max_window_layers: z.int().nullish() });
  const spec = llama(config);
  if (!c.use_sliding_window) return spec;
  return { ...spec, window: windowOf(config, spec.layers, (layer) => layer >= (c.max_window_layers ?? 28)) };
}

export function qwen2(config: object): ModelSpec {
  return { ...qwen(config), bias: { qkv: true, out: false, mlp: false } };
}

export function qwen3(config: object): ModelSpec {
  return { ...qwen({ head_dim: 128, ...config }), qkNorm: true };
}
