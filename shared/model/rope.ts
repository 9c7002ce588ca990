import { z } from "zod";
import { invalid, parseAs } from "../errors.js";
import { quote } from "../format.js";
import type { Rope } from "./spec.js";

const positive = z.number().positive();

const parameters = z
  .looseObject({ rope_type: z.string().nullish(), type: z.string().nullish(), rope_theta: positive.nullish() })
  .nullish();

/** transformers 5 writes `rope_parameters`; earlier releases wrote the other two. */
export const ropeFields = { rope_theta: positive.nullish(), rope_scaling: parameters, rope_parameters: parameters };
type RopeConfig = z.infer<z.ZodObject<typeof ropeFields>>;

const llama3Fields = z.object({
  factor: positive,
  low_freq_factor: positive,
  high_freq_factor: positive,
  original_max_position_embeddings: positive,
});

type Scaling = (frequencies: number[], settings: unknown) => Rope;

const SCALINGS: Record<string, Scaling> = {
  default: (frequencies) => ({ frequencies }),
  linear(frequencies, settings) {
    const { factor } = parseAs(z.object({ factor: positive }), settings, "config.json's rope scaling");
    return { frequencies: frequencies.map((frequency) => frequency / factor) };
  },
  llama3(frequencies, settings) {
    const s = parseAs(llama3Fields, settings, "config.json's rope scaling");
    return {
      frequencies: frequencies.map((frequency) => {
        const turns = (s.original_max_position_embeddings * frequency) / (2 * Math.PI);
        const kept = clamp((turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor));
        return frequency * (kept + (1 - kept) / s.factor);
      }),
    };
  },
};

function clamp(value: number): number {
  return Math.min(1, Math.max(0, value));
}

export function ropeOf(config: RopeConfig, dimensions: number): Rope {
  const settings = config.rope_scaling ?? config.rope_parameters ?? {};
  const type = settings.rope_type ?? settings.type ?? "default";
  if (!Object.hasOwn(SCALINGS, type)) {
    throw invalid(`rope type ${quote(type)} is not supported; these are: ${Object.keys(SCALINGS).join(", ")}`);
  }
  const theta = settings.rope_theta ?? config.rope_parameters?.rope_theta ?? config.rope_theta ?? 10_000;
  const frequencies = Array.from({ length: dimensions / 2 }, (_, pair) => theta ** ((-2 * pair) / dimensions));
  return SCALINGS[type](frequencies, settings);
}
