import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Companions } from "../companions.js";
import { attentionsIn } from "../parts/block.js";
import type { DeltaNet } from "../parts/delta-net.js";
import type { Experts } from "../parts/experts.js";
import type { Norm } from "../parts/norm.js";
import { pictureSettingsIn } from "../preparation.js";
import { rotatedShareOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks, ignoring } from "./amend.js";
import { readConfig, size, textConfigOf } from "./fields.js";
import { llama } from "./llama.js";
import { qwenTowerOf, withPictureAxes } from "./qwen-vision.js";
import { expertCount, expertsOf, gatedMlp } from "./routed.js";

const DEFAULTS = { num_key_value_heads: 4, head_dim: 256, max_position_embeddings: 32_768 };
/** It has no dense MLP, and so no size for one. */
const MOE_DEFAULTS = { num_key_value_heads: 2, num_experts_per_tok: 8, intermediate_size: 1 };

const layerType = z.enum(["full_attention", "linear_attention"], "only full and linear attention are supported");

function deltaNetOf(config: object, epsilon: number): DeltaNet {
  const c = readConfig(config, {
    linear_num_key_heads: size.default(16),
    linear_num_value_heads: size.max(1024).default(32),
    linear_key_head_dim: size.default(128),
    linear_value_head_dim: size.default(128),
    linear_conv_kernel_dim: size.min(2).default(4),
    hidden_act: z.enum(["silu", "swish"], "linear attention supports only silu").optional(),
    output_gate_type: z.enum(["silu", "swish"], "linear attention supports only a silu gate").nullish(),
    // Ringlet's own field, for a checkpoint whose value heads are in that order.
    linear_tiled_heads: z.boolean().default(false),
  });
  const [keyHeads, valueHeads] = [c.linear_num_key_heads, c.linear_num_value_heads];
  if (valueHeads % keyHeads !== 0) {
    throw invalid(`config.json is malformed: linear_num_value_heads ${valueHeads} cannot share ${keyHeads} key heads`);
  }
  const at = (name: string): string => `linear_attn.${name}`;
  return {
    kind: "delta",
    keyHeads,
    valueHeads,
    keyDim: c.linear_key_head_dim,
    valueDim: c.linear_value_head_dim,
    tiledHeads: c.linear_tiled_heads,
    taps: c.linear_conv_kernel_dim,
    norm: { kind: "rms", epsilon, module: at("norm") },
    modules: {
      qkv: at("in_proj_qkv"),
      gate: at("in_proj_z"),
      beta: at("in_proj_b"),
      decay: at("in_proj_a"),
      convolution: at("conv1d"),
      out: at("out_proj"),
    },
    tensors: { logRate: at("A_log"), decayBias: at("dt_bias") },
  };
}

function textModel(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const spec = llama(config, rotatedShareOf(config, 0.25));
  const c = readConfig(config, {
    layer_types: z.array(layerType).length(spec.layers).nullish(),
    full_attention_interval: size.default(4),
    attn_output_gate: z.literal(true, "attention without its gate is not supported").optional(),
  });
  const attends = (layer: number): boolean =>
    c.layer_types ? c.layer_types[layer] === "full_attention" : (layer + 1) % c.full_attention_interval === 0;
  if (!spec.blocks.some((_, layer) => attends(layer))) throw invalid("config.json's layer_types has no full attention");
  const norm = (module: string): Norm => ({ ...spec.output.norm, gainOffset: 1, module });
  const deltaNet = deltaNetOf(config, spec.output.norm.epsilon);
  return {
    ...amendBlocks(ignoring(spec, "visual", "vision_tower", "mtp"), (layer) => ({
      mixer: attends(layer) ? undefined : deltaNet,
      attention: { gated: true, qNorm: norm("self_attn.q_norm"), kNorm: norm("self_attn.k_norm") },
      norms: { mixer: { before: norm("input_layernorm") }, feedForward: { before: norm("post_attention_layernorm") } },
    })),
    output: { ...spec.output, norm: norm("norm") },
  };
}

/** A checkpoint that has no image processor is served for text alone, where M-RoPE is plain rope. */
function withTower(text: GeneratorSpec, config: object, companions: Companions): GeneratorSpec {
  if (!("vision_config" in config) || !pictureSettingsIn(companions)) return text;
  const [{ rope }] = attentionsIn(text.blocks);
  const attention = { rope: rope && withPictureAxes(rope, textConfigOf(config)) };
  return { ...amendBlocks(text, () => ({ attention })), tower: qwenTowerOf(config, companions, text.hidden) };
}

export function qwen35(config: object, companions: Companions): GeneratorSpec {
  return withTower(textModel(textConfigOf(config)), config, companions);
}

export function qwen35Moe(stated: object, companions: Companions): GeneratorSpec {
  const config = { ...MOE_DEFAULTS, ...textConfigOf(stated) };
  const c = readConfig(config, {
    num_experts: expertCount.default(256),
    moe_intermediate_size: size.default(512),
    shared_expert_intermediate_size: size.default(512),
    norm_topk_prob: z.literal(true, "experts' weights that are not normalised are not supported").optional(),
    mlp_only_layers: z.array(z.int()).max(0, "dense layers among those with experts are not supported").nullish(),
  });
  const feedForward: Experts = {
    ...expertsOf(config, c.num_experts, c.moe_intermediate_size),
    shared: gatedMlp("mlp.shared_expert", c.shared_expert_intermediate_size),
    sharedGateModule: "mlp.shared_expert_gate",
  };
  return withTower(
    amendBlocks(textModel(config), () => ({ feedForward })),
    stated,
    companions,
  );
}
