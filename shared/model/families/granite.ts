import { z } from "zod";
import type { GeneratorSpec } from "../spec.js";
import { amendBlocks } from "./amend.js";
import { readConfig } from "./fields.js";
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
