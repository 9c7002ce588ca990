// What the families with experts share.
import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Dense } from "../parts/dense.js";
import type { Experts } from "../parts/experts.js";
import { readConfig, size } from "./fields.js";

export const expertCount = z.int().min(0).max(1024);

/** `count` SiLU experts under transformers' names, of which the config says how many a token takes. */
export function expertsOf(config: object, count: number, intermediate: number): Experts {
  const { num_experts_per_tok: active } = readConfig(config, {
    num_experts_per_tok: size,
    hidden_act: z.enum(["silu", "swish"], "experts support only silu").optional(),
  });
  if (active > count) throw invalid(`config.json is malformed: num_experts_per_tok is ${active}, of ${count} experts`);
  const modules = { router: "mlp.gate", experts: "mlp.experts", gate: "gate_proj", up: "up_proj", down: "down_proj" };
  return { kind: "experts", count, active, intermediate, activation: "silu", normalised: true, modules };
}

export function gatedMlp(module: string, intermediate: number): Dense {
  const [upModules, downModule] = [[`${module}.gate_proj`, `${module}.up_proj`], `${module}.down_proj`];
  return { kind: "dense", intermediate, activation: "silu", gated: true, upModules, downModule, bias: false };
}

export const sigmoidScoring = z.literal("sigmoid", "only sigmoid scores are supported").optional();

/** DeepSeek-V3's experts, which GLM has too. Undefined for a layer that is dense. */
export function sigmoidExpertsOf(config: object): (layer: number) => Experts | undefined {
  const c = readConfig(config, {
    n_routed_experts: expertCount,
    n_shared_experts: expertCount.nullish(),
    moe_intermediate_size: size,
    n_group: size,
    topk_group: size,
    routed_scaling_factor: z.number().positive(),
    norm_topk_prob: z.boolean().default(true),
    first_k_dense_replace: z.int().min(0),
    mlp_layer_types: z.array(z.enum(["dense", "sparse"])).nullish(),
    scoring_func: sigmoidScoring,
    topk_method: z.literal("noaux_tc", "only noaux_tc routing is supported").optional(),
    moe_layer_freq: z.literal(1, "only experts in every layer after the dense ones are supported").optional(),
  });
  const plain = expertsOf(config, c.n_routed_experts, c.moe_intermediate_size);
  const [groups, keptGroups] = [c.n_group, c.topk_group];
  const each = plain.count / groups;
  if (!Number.isInteger(each) || each < 2 || keptGroups > groups || keptGroups * each < plain.active) {
    throw invalid(`config.json is malformed: n_group ${groups} and topk_group ${keptGroups} do not suit its experts`);
  }
  const experts: Experts = {
    ...plain,
    normalised: c.norm_topk_prob,
    sigmoid: { biasTensor: "mlp.gate.e_score_correction_bias", groups, keptGroups, scale: c.routed_scaling_factor },
    shared: c.n_shared_experts ? gatedMlp("mlp.shared_experts", c.n_shared_experts * plain.intermediate) : undefined,
  };
  const isRouted = (layer: number): boolean =>
    c.mlp_layer_types ? c.mlp_layer_types[layer] === "sparse" : layer >= c.first_k_dense_replace;
  return (layer) => (isRouted(layer) ? experts : undefined);
}
