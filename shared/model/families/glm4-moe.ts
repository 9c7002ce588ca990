import { z } from "zod";
import type { Norm } from "../parts/norm.js";
import { rotatedShareOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks, extraLayersOf, ignoring } from "./amend.js";
import { extraLayerCount, readConfig } from "./fields.js";
import { llama } from "./llama.js";
import { sigmoidExpertsOf } from "./routed.js";

const DEFAULTS = {
  num_key_value_heads: 8,
  max_position_embeddings: 131_072,
  rms_norm_eps: 1e-5,
  moe_intermediate_size: 1408,
  num_experts_per_tok: 8,
  n_shared_experts: 1,
  n_routed_experts: 128,
  routed_scaling_factor: 1,
  n_group: 1,
  topk_group: 1,
  first_k_dense_replace: 1,
};

export function glm4Moe(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const c = readConfig(config, { use_qk_norm: z.boolean().default(false), num_nextn_predict_layers: extraLayerCount });
  const spec = llama(config, rotatedShareOf(config, 0.5));
  const norm = (module: string): Norm | undefined => (c.use_qk_norm ? { ...spec.output.norm, module } : undefined);
  const expertsAt = sigmoidExpertsOf(config);
  return amendBlocks(ignoring(spec, ...extraLayersOf(spec, c.num_nextn_predict_layers)), (layer) => ({
    attention: { qNorm: norm("self_attn.q_norm"), kNorm: norm("self_attn.k_norm"), outBias: false },
    feedForward: expertsAt(layer),
  }));
}
