import { z } from "zod";
import type { LatentAttention } from "../parts/latent-attention.js";
import type { Norm } from "../parts/norm.js";
import { ropeOf, scoreGainOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks, extraLayersOf, ignoring } from "./amend.js";
import { extraLayerCount, readConfig, refuse, size, textConfigOf } from "./fields.js";
import { llama } from "./llama.js";
import { sigmoidExpertsOf } from "./routed.js";

const DEFAULTS = {
  max_position_embeddings: 4096,
  moe_intermediate_size: 2048,
  n_shared_experts: 1,
  n_routed_experts: 256,
  routed_scaling_factor: 2.5,
  n_group: 8,
  topk_group: 4,
  num_experts_per_tok: 8,
  first_k_dense_replace: 3,
  q_lora_rank: 1536,
  qk_nope_head_dim: 128,
  v_head_dim: 128,
};

const GLM_FLASH_DEFAULTS = {
  max_position_embeddings: 202_752,
  rms_norm_eps: 1e-5,
  moe_intermediate_size: 1536,
  n_routed_experts: 64,
  routed_scaling_factor: 1.8,
  n_group: 1,
  topk_group: 1,
  num_experts_per_tok: 4,
  first_k_dense_replace: 1,
  q_lora_rank: 768,
  qk_nope_head_dim: 192,
  v_head_dim: 256,
};

function latentAttentionOf(config: object): LatentAttention {
  refuse(config, "a bias in latent attention", "attention_bias");
  refuse(config, "sparse attention", "index_topk");
  const c = readConfig(config, {
    num_attention_heads: size.max(1024),
    max_position_embeddings: size,
    q_lora_rank: size.nullable(),
    kv_lora_rank: size.default(512),
    qk_nope_head_dim: size,
    qk_rope_head_dim: size.default(64),
    v_head_dim: size,
    rope_interleave: z.boolean().default(true),
    // Ringlet's own field, for a checkpoint that keeps each head's expansion apart.
    expansion_by_head: z.boolean().default(false),
  });
  // transformers does not give these norms the config's epsilon.
  const norm = (module: string): Norm => ({ kind: "rms", epsilon: 1e-6, module: `self_attn.${module}` });
  const ofHead = (_: unknown, head: number): string[] => [`self_attn.k_b_proj.${head}`, `self_attn.v_b_proj.${head}`];
  const heads = c.num_attention_heads;
  return {
    kind: "latent",
    heads,
    kvHeads: 1,
    headDim: c.qk_rope_head_dim + c.kv_lora_rank,
    latentDim: c.kv_lora_rank,
    keyDim: c.qk_nope_head_dim,
    valueDim: c.v_head_dim,
    rope: { ...ropeOf(config, c.qk_rope_head_dim, c.max_position_embeddings), interleaved: c.rope_interleave },
    scale: scoreGainOf(config) / Math.sqrt(c.qk_nope_head_dim + c.qk_rope_head_dim),
    queryLatent: c.q_lora_rank
      ? { dim: c.q_lora_rank, module: "self_attn.q_a_proj", norm: norm("q_a_layernorm") }
      : undefined,
    queryModule: c.q_lora_rank ? "self_attn.q_b_proj" : "self_attn.q_proj",
    latentModule: "self_attn.kv_a_proj_with_mqa",
    latentNorm: norm("kv_a_layernorm"),
    expansionModules: c.expansion_by_head ? Array.from({ length: heads }, ofHead).flat() : ["self_attn.kv_b_proj"],
    outModule: "self_attn.o_proj",
  };
}

export function deepseekV3(stated: object, ...ignored: string[]): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const c = readConfig(config, { num_nextn_predict_layers: extraLayerCount });
  const spec = llama(config);
  const mixer = latentAttentionOf(config);
  const expertsAt = sigmoidExpertsOf(config);
  const served = ignoring(spec, ...ignored, ...extraLayersOf(spec, c.num_nextn_predict_layers));
  return amendBlocks(served, (layer) => ({ mixer, feedForward: expertsAt(layer) }));
}

export function glm4MoeLite(config: object): GeneratorSpec {
  return deepseekV3({ ...GLM_FLASH_DEFAULTS, ...config });
}

/** Only the text model is served. */
export function kimiK25(config: object): GeneratorSpec {
  return deepseekV3(textConfigOf(config), "vision_tower", "mm_projector");
}
