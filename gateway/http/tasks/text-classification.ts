import { z } from "zod";
import { classifyTexts } from "../../tasks/text-classification.js";
import { encoderFor } from "../encoders/encoding.js";
import { LazyList } from "../json-reply.js";
import { list } from "../lists.js";
import { oneOrMany, taskRoute } from "./task.js";

const textOrPair = z.union(
  [
    z.string().transform((text) => [text]),
    z
      .strictObject({ text: z.string(), text_pair: z.string().nullish() })
      .transform(({ text, text_pair }) => (typeof text_pair === "string" ? [text, text_pair] : [text])),
    list(z.string(), { min: 1, max: 2 }),
  ],
  "expected a string or {text, text_pair}",
);

export const textClassification = taskRoute({
  name: "text-classification",
  summary: "Labels for a text or a pair of texts",
  inputs: oneOrMany(textOrPair, "a string or {text, text_pair}"),
  parameters: z.strictObject({
    top_k: z.int().min(1).nullish(),
    function_to_apply: z.enum(["softmax", "sigmoid", "none"]).nullish(),
    truncation: z.boolean().nullish(),
  }),
  async answer({ items }, { top_k, function_to_apply, truncation }, served, request) {
    const results = await classifyTexts(encoderFor(served, request), items, {
      topK: top_k ?? undefined,
      scoring: function_to_apply ?? undefined,
      truncate: truncation ?? served.defaults.truncate ?? false,
    });
    // Hugging Face's clients expect a list of lists for one text too.
    return results.map((labels) => new LazyList(labels));
  },
});
