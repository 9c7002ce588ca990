import { z } from "zod";
import { invalid } from "../../errors.js";
import type { Experts } from "../parts/experts.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size } from "./fields.js";
import { qwen3 } from "./qwen.js";

const DEFAULTS = { num_key_value_heads: 4, head_dim: null, intermediate_size: 6144 };
const expertCount = z.int().min(0).max(1024);

export function qwen3Moe(config: object): GeneratorSpec {
  const c = readConfig(config, {
    num_experts: expertCount.default(128),
    // transformers 5 saves the count under this name.
    num_local_experts: expertCount.optional(),
    num_experts_per_tok: size.default(8),
    moe_intermediate_size: size.default(768),
    norm_topk_prob: z.boolean().default(false),
    decoder_sparse_step: size.default(1),
    mlp_only_layers: z.array(z.int()).nullish(),
    hidden_act: z.enum(["silu", "swish"], "experts support only silu").optional(),
  });
  // A window, when it is turned on, applies to every layer.
  const spec = qwen3({ ...DEFAULTS, ...config, max_window_layers: 0 });
  const [count, active] = [c.num_local_experts ?? c.num_experts, c.num_experts_per_tok];
  if (count === 0) return spec;
  if (active > count) throw invalid(`config.json is malformed: num_experts_per_tok is ${active}, of ${count} experts`);
  const routed = (layer: number): boolean =>
    (layer + 1) % c.decoder_sparse_step === 0 && !c.mlp_only_layers?.includes(layer);
  const experts: Experts = {
    kind: "experts",
    count,
    active,
    intermediate: c.moe_intermediate_size,
    normalised: c.norm_topk_prob,
    modules: { router: "mlp.gate", experts: "mlp.experts", gate: "gate_proj", up: "up_proj", down: "down_proj" },
  };
  return amendBlocks(spec, (layer) => (routed(layer) ? { experts } : {}));
}
