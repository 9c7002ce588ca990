// The request fields that every dialect shares. Unknown fields are dropped, and null means absent.
import { z } from "zod";
import { MAX_STOP_CHARACTERS, MAX_STOPS } from "../text/stop-words.js";
import { list, tokenBiases } from "./lists.js";

/** Banning a whole script takes about 30,000. */
const MAX_BIASES = 65_536;

/** `validate` reads the message "decimal", and gives OpenAI's `decimal_…` code in place of its `integer_…` one. */
export function decimal(min: number, max: number): z.ZodNumber {
  return z.number().min(min, "decimal").max(max, "decimal");
}

/** A field that changes the meaning of a request and cannot be honoured, unless its value asks for nothing. */
export function refused(why: string, harmless: (value: unknown) => boolean = () => false): z.ZodType {
  const accepted = (value: unknown): boolean => value === null || harmless(value);
  return z
    .unknown()
    .refine(accepted, { error: why, params: { code: "unsupported_parameter" } })
    .optional();
}

export function isEmpty(value: unknown): boolean {
  return value === "" || (typeof value === "object" && value !== null && Object.keys(value).length === 0);
}

/** Other servers' ways to constrain a reply. Ignoring one would give a reply that its client cannot parse. */
const otherConstraint = refused("use 'response_format' or 'grammar' in its place", isEmpty);

const stopString = z.string().max(MAX_STOP_CHARACTERS);
export const stopStrings = list(stopString, { max: MAX_STOPS });

export const generationFields = z.object({
  model: z.string().nullish(),
  temperature: decimal(0, 2).nullish(),
  top_p: decimal(0, 1).nullish(),
  top_k: z.int().nullish(),
  min_p: decimal(0, 1).nullish(),
  frequency_penalty: decimal(-2, 2).nullish(),
  presence_penalty: decimal(-2, 2).nullish(),
  repetition_penalty: decimal(0.01, 100).nullish(),
  logit_bias: tokenBiases(decimal(-100, 100), MAX_BIASES).nullish(),
  seed: z
    .number()
    .refine(Number.isInteger, { error: "expected an integer", params: { code: "invalid_type" } })
    .nullish(),
  stop: z.union([stopString, stopStrings], "expected a string or an array of strings").nullish(),
  min_tokens: z.int().min(0).nullish(),
  ignore_eos: z.boolean().nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  n: z.int().min(1).max(128).nullish(),
  json_schema: otherConstraint,
  structured_outputs: otherConstraint,
  guided_json: otherConstraint,
  guided_regex: otherConstraint,
  guided_choice: otherConstraint,
  guided_grammar: otherConstraint,
});
export type GenerationFields = z.infer<typeof generationFields>;
