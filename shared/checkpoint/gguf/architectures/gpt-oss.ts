import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { readKeys } from "../keys.js";
import type { Config, GgufModel } from "../model.js";
import { absent, whollyRotated } from "./decoder.js";
import { expertsConfig } from "./experts.js";

export function gptOss(model: GgufModel, name: string): Config {
  const config = whollyRotated(model, name, "gpt_oss");
  const k = readKeys(model.metadata, name, {
    expert_feed_forward_length: size.optional(),
    "attention.sliding_window": size,
    "attention.sliding_window_pattern": z.literal(2, "only a window in every other layer is supported").optional(),
    "rope.freq_base_swa": absent("a second rope"),
  });
  return {
    ...config,
    ...expertsConfig(model, name),
    intermediate_size: k.expert_feed_forward_length ?? config.intermediate_size,
    sliding_window: k["attention.sliding_window"],
    // The file leaves `truncate` out. llama.cpp truncates, but the model was trained without.
    rope_parameters: { ...config.rope_scaling, truncate: false },
    rope_scaling: undefined,
  };
}
