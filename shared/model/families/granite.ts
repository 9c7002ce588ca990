import { z } from "zod";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig, size } from "./fields.js";
import { llama } from "./llama.js";

const multiplier = z.number().positive().default(1);

export function granite(config: object): GeneratorSpec {
  const c = readConfig(config, {
    embedding_multiplier: multiplier,
    attention_multiplier: multiplier,
    residual_multiplier: multiplier,
    logits_scaling: multiplier,
  });
  const spec = llama(config);
  const factor = c.residual_multiplier;
  return {
    ...amendBlocks(spec, (_, { norms }) => ({
      attention: { scale: c.attention_multiplier },
      norms: { mixer: { ...norms.mixer, factor }, feedForward: { ...norms.feedForward, factor } },
    })),
    input: { ...spec.input, scale: c.embedding_multiplier },
    output: { ...spec.output, divisor: c.logits_scaling },
  };
}

/** Granite 4's dense sizes, which are saved as its hybrid ones are, with no Mamba layers and no experts. */
export function denseGranite4(config: object): GeneratorSpec {
  const noMamba = "Mamba layers are not supported";
  const c = readConfig(config, {
    layer_types: z.array(z.enum(["attention", "full_attention"], noMamba), noMamba),
    num_local_experts: z.literal(0, "Granite's experts are not supported"),
    shared_intermediate_size: size.default(1024),
    position_embedding_type: z.literal("rope", "attention without rope is not supported"),
  });
  const dense = { upModules: ["shared_mlp.input_linear"], downModule: "shared_mlp.output_linear" };
  return amendBlocks(granite({ ...config, intermediate_size: c.shared_intermediate_size }), () => ({ dense }));
}
