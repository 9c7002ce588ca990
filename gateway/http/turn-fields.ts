// The request fields that chat completions and Responses share.
import { z } from "zod";
import { isObject } from "../../shared/is-object.js";
import type { Tool } from "../text/chat.js";
import { jsonObject, list } from "./lists.js";

export const MAX_MESSAGES = 16_384;
export const MAX_TOOLS = 512;
/** Parts of one message, or its tool calls. */
export const MAX_PARTS = 4096;

export const effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]).nullish();

/** Undefined when the client did not say, which leaves it to the model's template. */
export function thinkingOf(level: z.infer<typeof effort>): boolean | undefined {
  return level ? level !== "none" : undefined;
}

export const toolName = z.string().regex(/^[A-Za-z0-9_-]{1,64}$/, "A name has 1 to 64 letters, digits, _ or -");
export const toolMode = z.enum(["none", "auto", "required"]);

/** A string, or parts of the given types joined in order. An earlier refusal is text too. */
export function textContent(...types: string[]): z.ZodType<string> {
  const textPart = z.object({
    type: z.string().refine((type) => types.includes(type), "only text is supported, not images, audio or files"),
    text: z.string(),
  });
  const refusalAsText = (part: unknown): unknown =>
    isObject(part) && part.type === "refusal" ? { type: "text", text: part.refusal } : part;
  const part = z.preprocess(refusalAsText, textPart).transform(({ text }) => text);
  return z.union(
    [z.string(), list(part, { max: MAX_PARTS }).transform((parts) => parts.join(""))],
    "expected a string or an array of parts",
  );
}

/** Joins the texts that are there, with a blank line between them. */
export function paragraphs(first: string | null | undefined, second: string | null | undefined): string {
  return first && second ? `${first}\n\n${second}` : first || second || "";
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
