import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { MAX_TOP_LOGPROBS } from "../../../shared/step-limits.js";
import { generationFields, refused } from "../fields.js";
import { atMostInputs, list, tokenIds } from "../lists.js";
import { grammarField } from "../response-format.js";

/** Prompts × n. */
const MAX_CHOICES = 256;

const promptIds = tokenIds({ min: 1 });
const promptField = atMostInputs(
  MAX_CHOICES,
  z.union(
    [
      z.string().transform((text) => [text]),
      promptIds.transform((ids) => [ids]),
      list(z.string(), { min: 1, max: MAX_CHOICES }),
      list(promptIds, { min: 1, max: MAX_CHOICES }),
    ],
    "expected text, token ids, or an array of either",
  ),
);

export const completionSchema = generationFields.extend({
  prompt: promptField,
  max_tokens: z.int().min(0).nullish(),
  best_of: z.int().min(1).nullish(),
  echo: z.boolean().nullish(),
  logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).nullish(),
  suffix: z.string().nullish(),
  grammar: grammarField,
  response_format: refused(
    "structured output needs /v1/chat/completions",
    (format) => z.object({ type: z.literal("text") }).safeParse(format).success,
  ),
});
type Body = z.infer<typeof completionSchema>;

export function checkCombination({ prompt, n, best_of, echo, suffix }: Body): void {
  const refuse = (param: string, message: string): Error => invalid(message, { param, code: "invalid_value" });
  const choices = prompt.length * (n ?? 1);
  if (choices > MAX_CHOICES) throw refuse("prompt", `Prompts × n is ${choices}, and may be ${MAX_CHOICES} at most.`);
  if ((best_of ?? 1) > (n ?? 1)) throw refuse("best_of", "'best_of' above 'n' is not supported.");
  if (echo && suffix) throw refuse("echo", "'echo' cannot be used with 'suffix'.");
}
