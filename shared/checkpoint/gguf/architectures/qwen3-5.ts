import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { readKeys } from "../keys.js";
import { type Config, type GgufModel, withKeys } from "../model.js";
import { decoder } from "./decoder.js";
import { expertsConfig } from "./experts.js";

export function qwen35(model: GgufModel, name: string): Config {
  const config = decoder(model, name);
  const k = readKeys(model.metadata, name, {
    "ssm.conv_kernel": size,
    "ssm.group_count": size,
    "ssm.state_size": size,
    "ssm.time_step_rank": size,
    "ssm.inner_size": size,
    full_attention_interval: size.optional(),
    "attention.recurrent_layers": z.array(z.boolean()).min(config.num_hidden_layers).optional(),
  });
  const recurrent = k["attention.recurrent_layers"]?.slice(0, config.num_hidden_layers);
  return {
    ...config,
    model_type: "qwen3_5_text",
    linear_conv_kernel_dim: k["ssm.conv_kernel"],
    linear_num_key_heads: k["ssm.group_count"],
    linear_key_head_dim: k["ssm.state_size"],
    linear_num_value_heads: k["ssm.time_step_rank"],
    linear_value_head_dim: k["ssm.inner_size"] / k["ssm.time_step_rank"],
    // The converter reorders the value heads. Undoing that would move columns of `ssm_out` between its blocks.
    linear_tiled_heads: true,
    full_attention_interval: k.full_attention_interval,
    layer_types: recurrent?.map((isRecurrent) => (isRecurrent ? "linear_attention" : "full_attention")),
  };
}

export function qwen35Moe(model: GgufModel, name: string): Config {
  const k = readKeys(model.metadata, name, { expert_shared_feed_forward_length: size });
  const shared = k.expert_shared_feed_forward_length;
  return {
    // It has no dense MLP, and so may have no size for one.
    ...qwen35(withKeys(model, name, { feed_forward_length: shared }), name),
    ...expertsConfig(model, name),
    model_type: "qwen3_5_moe_text",
    shared_expert_intermediate_size: shared,
  };
}
