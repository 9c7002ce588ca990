import { ropeParameters, rotatedShareOf } from "../rope.js";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, windowsOf } from "./fields.js";
import { llama } from "./llama.js";

const DEFAULTS = { max_position_embeddings: 4096, original_max_position_embeddings: 4096, rms_norm_eps: 1e-5 };
/** What the first releases called LongRoPE. */
const OLD_ROPE_TYPES = ["su", "yarn"];

export function phi3(config: object): GeneratorSpec {
  const c = readConfig(config, { rope_scaling: ropeParameters, rope_parameters: ropeParameters });
  const rope = c.rope_scaling ?? c.rope_parameters ?? {};
  const type = rope.rope_type ?? rope.type ?? "default";
  const rope_scaling = { ...rope, rope_type: OLD_ROPE_TYPES.includes(type) ? "longrope" : type };
  const spec = llama({ ...DEFAULTS, ...config, rope_scaling }, rotatedShareOf(config, 1));
  const windows = windowsOf(config, spec.layers);
  return amendBlocks(spec, (layer) => ({
    attention: { window: windows[layer], qkvModules: ["self_attn.qkv_proj"] },
    dense: { upModules: ["mlp.gate_up_proj"] },
  }));
}
