import { z } from "zod";
import type { Norm } from "../parts/norm.js";
import { rotatedShareOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, refuse, size } from "./fields.js";
import { llama } from "./llama.js";
import { expertCount, expertsOf, sigmoidScoring } from "./routed.js";

const DEFAULTS = {
  num_key_value_heads: 8,
  head_dim: 128,
  max_position_embeddings: 196_608,
  rope_theta: 5_000_000,
  num_experts_per_tok: 8,
};

export function minimaxM2(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  refuse(config, "a shared expert", "shared_intermediate_size");
  refuse(config, "a window", "sliding_window");
  const c = readConfig(config, {
    num_local_experts: expertCount.default(256),
    intermediate_size: size,
    head_dim: size,
    rotary_dim: size.nullish(),
    scoring_func: sigmoidScoring,
    attn_type_list: z.array(z.literal(1, "only softmax attention is supported")).nullish(),
    use_routing_bias: z.literal(true, "routing without a bias is not supported").optional(),
    use_qk_norm: z.literal(true, "attention without norms on Q and K is not supported").optional(),
    qk_norm_type: z.literal("per_layer", "only norms across all heads are supported").optional(),
  });
  const spec = llama(config, rotatedShareOf(config, (c.rotary_dim ?? c.head_dim) / c.head_dim));
  const norm = (module: string): Norm => ({ ...spec.output.norm, module });
  const sigmoid = { biasTensor: "mlp.e_score_correction_bias", groups: 1, keptGroups: 1, scale: 1 };
  const feedForward = { ...expertsOf(config, c.num_local_experts, c.intermediate_size), sigmoid };
  const attention = { qNorm: norm("self_attn.q_norm"), kNorm: norm("self_attn.k_norm"), normsSpanHeads: true };
  return amendBlocks(spec, () => ({ attention, feedForward }));
}
