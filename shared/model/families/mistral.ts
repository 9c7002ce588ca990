import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { windowsOf } from "./fields.js";
import { llama } from "./llama.js";

const DEFAULTS = { num_key_value_heads: 8, max_position_embeddings: 131_072, sliding_window: 4096 };

export function mistral(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const spec = llama(config);
  const windows = windowsOf(config, spec.layers);
  return amendBlocks(spec, (layer) => ({ attention: { window: windows[layer] } }));
}
