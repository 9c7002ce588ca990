import { z } from "zod";

/** A special token in a tokenizer's config: its text, or an object that has it. */
export const spelledToken = z.union([
  z.string(),
  z.object({ content: z.string() }).transform(({ content }) => content),
]);
