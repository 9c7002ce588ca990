// The request fields that the dialects of chat share.
import { z } from "zod";
import { type Chat, EFFORTS, type Tool } from "../text/chat.js";
import { jsonObject } from "./lists.js";

export const MAX_MESSAGES = 16_384;
export const MAX_TOOLS = 512;
/** Parts of one message, or its tool calls. */
export const MAX_PARTS = 4096;

export const effort = z.enum(EFFORTS).nullish();

/** Empty when the client did not say, which leaves it to the model's template. */
export function thinkingOf(level: z.infer<typeof effort>): Pick<Chat, "thinking" | "effort"> {
  return level ? { thinking: level !== "none", effort: level } : {};
}

export const toolName = z.string().regex(/^[A-Za-z0-9_-]{1,64}$/, "A name has 1 to 64 letters, digits, _ or -");
/** Agents make the names of MCP tools from those of their servers. */
export const longToolName = z.string().regex(/^[A-Za-z0-9_-]{1,128}$/, "A name has 1 to 128 letters, digits, _ or -");
export const toolMode = z.enum(["none", "auto", "required"]);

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
