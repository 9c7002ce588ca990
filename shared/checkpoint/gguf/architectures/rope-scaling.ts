import { z } from "zod";
import { size } from "../../../model/families/fields.js";
import { positiveFloat, readKeys } from "../keys.js";
import { type Config, type GgufModel, ROPE_TENSORS } from "../model.js";

export function ropeScalingOf({ metadata, ropeFactors }: GgufModel, name: string): Config | undefined {
  const k = readKeys(metadata, `${name}.rope.scaling`, {
    type: z.enum(["none", "linear", "yarn", "longrope"]).optional(),
    factor: z.number().min(0).optional(),
    original_context_length: size.optional(),
    attn_factor: positiveFloat.optional(),
    yarn_beta_fast: positiveFloat.optional(),
    yarn_beta_slow: positiveFloat.optional(),
  });
  const [always, short, long] = ROPE_TENSORS.map((tensor) => ropeFactors[tensor]);
  if (always || short || long) {
    const factors = { short_factor: short ?? always, long_factor: long ?? always };
    return { rope_type: "longrope", ...factors, attention_factor: k.attn_factor ?? 1 };
  }
  const { scale_linear } = readKeys(metadata, `${name}.rope`, { scale_linear: z.number().min(0).optional() });
  const factor = k.factor || scale_linear;
  if (!factor || k.type === "none") return undefined;
  if (k.type !== "yarn") return { rope_type: "linear", factor };
  // llama.cpp ignores `yarn_attn_factor`, which may hold a field that transformers ignores too.
  return {
    rope_type: "yarn",
    factor,
    original_max_position_embeddings: k.original_context_length,
    beta_fast: k.yarn_beta_fast,
    beta_slow: k.yarn_beta_slow,
  };
}
