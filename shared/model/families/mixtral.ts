import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size } from "./fields.js";
import { mistral } from "./mistral.js";
import { expertCount, expertsOf } from "./routed.js";

const DEFAULTS = { sliding_window: null, rms_norm_eps: 1e-5, rope_theta: 1_000_000, num_experts_per_tok: 2 };

export function mixtral(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const c = readConfig(config, { num_local_experts: expertCount.default(8), intermediate_size: size });
  const feedForward = expertsOf(config, c.num_local_experts, c.intermediate_size);
  return amendBlocks(mistral(config), () => ({ feedForward }));
}
