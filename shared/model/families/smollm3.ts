import { z } from "zod";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size, windowsOf } from "./fields.js";
import { llama } from "./llama.js";

const DEFAULTS = {
  num_key_value_heads: 4,
  max_position_embeddings: 32_768,
  rope_theta: 2_000_000,
  tie_word_embeddings: true,
};

export function smollm3(stated: object): GeneratorSpec {
  const config = { ...DEFAULTS, ...stated };
  const spec = llama(config);
  const c = readConfig(config, {
    // Despite its name, 1 marks a layer that has rope.
    no_rope_layers: z.array(z.int()).min(spec.layers).nullish(),
    no_rope_layer_interval: size.default(4),
    use_sliding_window: z.boolean().nullish(),
  });
  const hasRope = (layer: number): boolean =>
    (c.no_rope_layers?.[layer] ?? (layer + 1) % c.no_rope_layer_interval) !== 0;
  const windows = c.use_sliding_window ? windowsOf(config, spec.layers, (layer) => !hasRope(layer)) : [];
  return amendBlocks(spec, (layer) => ({
    attention: { window: windows[layer], ...(!hasRope(layer) && { rope: undefined }) },
  }));
}
