import { z } from "zod";
import type { Norm } from "../parts/norm.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, windowsOf } from "./fields.js";
import { llama } from "./llama.js";

function qwen(stated: object): GeneratorSpec {
  const config = { max_position_embeddings: 32768, sliding_window: 4096, ...stated };
  const c = readConfig(config, { use_sliding_window: z.boolean().nullish(), max_window_layers: z.int().nullish() });
  const spec = llama(config);
  if (!c.use_sliding_window) return spec;
  const windows = windowsOf(config, spec.layers, (layer) => layer >= (c.max_window_layers ?? 28));
  return amendBlocks(spec, (layer) => ({ attention: { window: windows[layer] } }));
}

export function qwen2(config: object): GeneratorSpec {
  return amendBlocks(qwen(config), () => ({ attention: { qkvBias: true, outBias: false }, dense: { bias: false } }));
}

export function qwen3(config: object): GeneratorSpec {
  const spec = qwen({ head_dim: 128, ...config });
  const norm = (module: string): Norm => ({ ...spec.output.norm, module });
  return amendBlocks(spec, () => ({ attention: { qNorm: norm("self_attn.q_norm"), kNorm: norm("self_attn.k_norm") } }));
}
