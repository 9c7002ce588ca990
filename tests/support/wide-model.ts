// A model with random weights that is just large enough for the layout `cpu2` and for int8 KV.
import { join } from "node:path";
import { writeSyntheticModel } from "../../bench/synthetic-model.js";
import { scratch } from "./fixtures.js";

const WIDE = {
  model_type: "llama",
  num_hidden_layers: 2,
  hidden_size: 2048,
  // Rotated in runs of 64, where the hidden size takes runs of 1,024.
  intermediate_size: 576,
  num_attention_heads: 8,
  num_key_value_heads: 8,
  head_dim: 64,
  vocab_size: 512,
  max_position_embeddings: 2048,
  rms_norm_eps: 1e-5,
  rope_theta: 10_000,
  tie_word_embeddings: false,
};

export const WIDE_EXPERTS = {
  model_type: "qwen3_moe",
  num_experts: 2,
  num_experts_per_tok: 2,
  moe_intermediate_size: 128,
  norm_topk_prob: true,
};

export async function wideModel(changes = {}) {
  const folder = join(scratch(), "wide");
  await writeSyntheticModel(folder, { ...WIDE, ...changes });
  return folder;
}
