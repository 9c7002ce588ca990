import { z } from "zod";
import type { Experts } from "../parts/experts.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size, windowsOf } from "./fields.js";
import { llama } from "./llama.js";
import { expertCount, expertsOf } from "./routed.js";

const DEFAULTS = {
  num_key_value_heads: 8,
  head_dim: 64,
  max_position_embeddings: 131_072,
  rms_norm_eps: 1e-5,
  attention_bias: true,
  sliding_window: 128,
  num_experts_per_tok: 4,
  rope_theta: 150_000,
  rope_parameters: { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 },
};

export function gptOss(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const c = readConfig(config, {
    num_local_experts: expertCount.default(128),
    intermediate_size: size,
    swiglu_alpha: z.number().positive().default(1.702),
    swiglu_limit: z.number().positive().default(7),
  });
  const spec = llama(config);
  const windows = windowsOf(config, spec.layers, (layer) => layer % 2 === 0);
  const plain = expertsOf(config, c.num_local_experts, c.intermediate_size);
  const feedForward: Experts = {
    ...plain,
    clamped: { alpha: c.swiglu_alpha, limit: c.swiglu_limit },
    biased: true,
    fusedInTurn: true,
    modules: { ...plain.modules, router: "mlp.router" },
  };
  return amendBlocks(spec, (layer) => ({
    attention: { window: windows[layer], sinksTensor: "self_attn.sinks" },
    feedForward,
  }));
}
