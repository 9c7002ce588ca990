import type { Config, GgufModel } from "../model.js";
import { decoder } from "./decoder.js";
import { sigmoidExpertsConfig } from "./experts.js";

export function glm4Moe(model: GgufModel, name: string): Config {
  return {
    ...decoder(model, name),
    ...sigmoidExpertsConfig(model, name),
    model_type: "glm4_moe",
    attention_bias: model.tensors.has("blk.0.attn_q.bias"),
    use_qk_norm: model.tensors.has("blk.0.attn_q_norm.weight"),
  };
}
