import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { positiveFloat, readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { whollyRotated } from "./decoder.js";

const GEMMA_27B_LAYERS = 62;

export function gemma3(model: GgufModel, name: string): Config {
  const config = whollyRotated(model, name, "gemma3_text");
  const k = readKeys(model.metadata, name, {
    "attention.sliding_window": z.int().min(0).optional(),
    "attention.sliding_window_pattern": z.union([size, z.array(z.boolean()).max(1024)]).optional(),
    "rope.freq_base_swa": positiveFloat.optional(),
    final_logit_softcapping: z.literal(0, "softcapping is not supported").optional(),
  });
  const pattern = k["attention.sliding_window_pattern"];
  const { num_hidden_layers, hidden_size, num_attention_heads, head_dim } = config;
  return {
    ...config,
    // The file leaves this out, and only the 27B differs.
    query_pre_attn_scalar: num_hidden_layers === GEMMA_27B_LAYERS ? hidden_size / num_attention_heads : head_dim,
    sliding_window: k["attention.sliding_window"] || null,
    rope_local_base_freq: k["rope.freq_base_swa"],
    ...(Array.isArray(pattern)
      ? { layer_types: pattern.map((slides) => (slides ? "sliding_attention" : "full_attention")) }
      : { sliding_window_pattern: pattern }),
  };
}
