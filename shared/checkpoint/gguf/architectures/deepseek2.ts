import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { absent, decoder } from "./decoder.js";
import { sigmoidExpertsConfig, sigmoidGating } from "./experts.js";

/** DeepSeek-V3's and R1's first files leave their groups of experts out. Kimi K2, of the same depth, has more experts. */
const V3 = { layers: 61, experts: 256, groups: { n_group: 8, topk_group: 4 } };
/** Kimi K2's first files leave out YaRN's `beta_fast`. K2.5, whose factor is 64, has the usual 32. */
const K2 = { layers: 61, experts: 384, factor: 32, betaFast: 1 };

/** DeepSeek-V3, Kimi K2 and GLM-4.7-Flash. DeepSeek-V2's files say this too, and their softmax scores are refused. */
export function deepseek2(model: GgufModel, name: string): Config {
  const config = decoder(model, name);
  // Some files leave the function out. Only sigmoid scores come with this bias.
  const hasChoiceBias = model.tensors.has(`blk.${config.num_hidden_layers - 1}.exp_probs_b.bias`);
  const k = readKeys(model.metadata, name, {
    expert_gating_func: hasChoiceBias ? sigmoidGating.optional() : sigmoidGating,
    expert_count: size,
    expert_group_count: z.int().optional(),
    "attention.q_lora_rank": z.int().min(0).optional(),
    "attention.kv_lora_rank": size,
    "attention.value_length": size,
    "attention.key_length_mla": size.optional(),
    "attention.value_length_mla": size.optional(),
    "attention.temperature_scale": absent("scaling queries by their position"),
    "rope.dimension_count": size,
    "rope.scaling.yarn_log_multiplier": z.number().min(0).default(0),
  });
  const isV3 = config.num_hidden_layers === V3.layers && k.expert_count === V3.experts;
  const scaling = config.rope_scaling;
  const isK2 = config.num_hidden_layers === K2.layers && k.expert_count === K2.experts && scaling?.factor === K2.factor;
  const beta_fast = scaling?.beta_fast ?? (isK2 ? K2.betaFast : undefined);
  // The converter writes a tenth of `mscale_all_dim`, and not `mscale`, which equals it in every published model.
  const mscale = Number((10 * k["rope.scaling.yarn_log_multiplier"]).toPrecision(6));
  const ropeDim = k["rope.dimension_count"];
  return {
    ...config,
    ...sigmoidExpertsConfig(model, name),
    ...(isV3 && k.expert_group_count === undefined && V3.groups),
    model_type: "deepseek_v3",
    q_lora_rank: k["attention.q_lora_rank"] || null,
    kv_lora_rank: k["attention.kv_lora_rank"],
    qk_rope_head_dim: ropeDim,
    // Files from before the `_mla` keys give the expanded heads' sizes under the plain ones, and have `attn_kv_b` whole.
    qk_nope_head_dim: (k["attention.key_length_mla"] ?? config.head_dim) - ropeDim,
    v_head_dim: k["attention.value_length_mla"] ?? k["attention.value_length"],
    expansion_by_head: k["attention.key_length_mla"] !== undefined,
    rope_scaling: scaling && { ...scaling, beta_fast, mscale, mscale_all_dim: mscale },
  };
}
