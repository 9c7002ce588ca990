import { z } from "zod";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size } from "./fields.js";
import { qwen3 } from "./qwen.js";
import { expertCount, expertsOf } from "./routed.js";

const DEFAULTS = { num_key_value_heads: 4, head_dim: null, intermediate_size: 6144, num_experts_per_tok: 8 };

export function qwen3Moe(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const c = readConfig(config, {
    num_experts: expertCount.default(128),
    // transformers 5 saves the count under this name.
    num_local_experts: expertCount.optional(),
    moe_intermediate_size: size.default(768),
    norm_topk_prob: z.boolean().default(false),
    decoder_sparse_step: size.default(1),
    mlp_only_layers: z.array(z.int()).nullish(),
  });
  // A window, when it is turned on, applies to every layer.
  const spec = qwen3({ ...config, max_window_layers: 0 });
  const count = c.num_local_experts ?? c.num_experts;
  if (count === 0) return spec;
  const routed = (layer: number): boolean =>
    (layer + 1) % c.decoder_sparse_step === 0 && !c.mlp_only_layers?.includes(layer);
  const feedForward = { ...expertsOf(config, count, c.moe_intermediate_size), normalised: c.norm_topk_prob };
  return amendBlocks(spec, (layer) => (routed(layer) ? { feedForward } : {}));
}
