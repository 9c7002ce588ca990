// The request fields that chat completions and Responses share.
import { z } from "zod";
import type { Tool } from "../text/chat-template.js";

export const MAX_MESSAGES = 4096;
export const MAX_TOOLS = 128;

export const jsonObject = z.record(z.string(), z.unknown());
export const effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]).nullish();

/** Undefined when the client did not say, which leaves it to the model's template. */
export function thinkingOf(level: z.infer<typeof effort>): boolean | undefined {
  return level ? level !== "none" : undefined;
}

export const toolName = z.string().regex(/^[A-Za-z0-9_-]{1,64}$/, "A name has 1 to 64 letters, digits, _ or -");
export const toolMode = z.enum(["none", "auto", "required"]);

/** A string, or parts of the given types joined in order. */
export function textContent(...types: string[]): z.ZodType<string> {
  const part = z
    .object({
      type: z.string().refine((type) => types.includes(type), "only text is supported, not images, audio or files"),
      text: z.string(),
    })
    .transform(({ text }) => text);
  return z.union(
    [z.string(), z.array(part).transform((parts) => parts.join(""))],
    "expected a string or an array of parts",
  );
}

export const functionFields = z.object({
  name: toolName,
  description: z.string().nullish(),
  parameters: jsonObject.nullish(),
  strict: z.boolean().nullish(),
});

export function toolOf({ name, description, parameters, strict }: z.infer<typeof functionFields>): Tool {
  return {
    type: "function",
    function: {
      name,
      description: description ?? undefined,
      parameters: parameters ?? undefined,
      strict: strict ?? undefined,
    },
  };
}
