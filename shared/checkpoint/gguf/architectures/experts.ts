// The keys of the architectures with experts.
import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";

const SIGMOID = 2;

export const sigmoidGating = z.literal(SIGMOID, `only sigmoid scores (${SIGMOID}) are supported`);

/** Each family takes the count under a name of its own, and ignores the others. */
export function expertsConfig({ metadata }: GgufModel, name: string): Config {
  const k = readKeys(metadata, name, {
    expert_count: size,
    expert_used_count: size,
    expert_feed_forward_length: size.optional(),
  });
  return {
    num_experts: k.expert_count,
    num_local_experts: k.expert_count,
    n_routed_experts: k.expert_count,
    num_experts_per_tok: k.expert_used_count,
    top_k_experts: k.expert_used_count,
    moe_intermediate_size: k.expert_feed_forward_length,
  };
}

/** DeepSeek-V3's experts, which GLM has too. */
export function sigmoidExpertsConfig(model: GgufModel, name: string): Config {
  const k = readKeys(model.metadata, name, {
    expert_gating_func: sigmoidGating.optional(),
    expert_shared_count: z.int().min(0).default(0),
    expert_group_count: z.int().min(0).optional(),
    expert_group_used_count: z.int().min(0).optional(),
    expert_weights_scale: positiveFloat.default(1),
    expert_weights_norm: z.boolean().default(false),
    leading_dense_block_count: z.int().min(0).default(0),
  });
  return {
    ...expertsConfig(model, name),
    n_shared_experts: k.expert_shared_count,
    n_group: k.expert_group_count || 1,
    topk_group: k.expert_group_used_count || 1,
    routed_scaling_factor: k.expert_weights_scale,
    norm_topk_prob: k.expert_weights_norm,
    first_k_dense_replace: k.leading_dense_block_count,
    num_nextn_predict_layers: 0,
  };
}
