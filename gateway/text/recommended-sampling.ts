// The sampling settings that a model's authors recommend, in generation_config.json.
import { z } from "zod";
import { parsePythonJsonAs } from "../../shared/errors.js";

/** Under the names of the request fields. */
export interface RecommendedSampling {
  readonly temperature?: number;
  readonly top_p?: number;
  readonly top_k?: number;
  readonly min_p?: number;
  readonly repetition_penalty?: number;
}

/** A value that no request could send is no recommendation, and no reason to refuse the model. */
function setting(min: number, max: number): z.ZodType<number | undefined> {
  return z.number().min(min).max(max).optional().catch(undefined);
}

const configSchema = z.object({
  do_sample: z.unknown().optional(),
  temperature: setting(0, 2),
  top_p: setting(0, 1),
  top_k: z.int().min(0).optional().catch(undefined),
  min_p: setting(0, 1),
  repetition_penalty: setting(0.01, 100),
});

export function recommendedSampling(generationConfig = "{}"): RecommendedSampling {
  const { do_sample, ...settings } = parsePythonJsonAs(configSchema, generationConfig, "generation_config.json");
  return do_sample === false ? { ...settings, temperature: 0 } : settings;
}
