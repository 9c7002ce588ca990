// The content blocks of a Messages request.
import { z } from "zod";
import { jsonObject, list } from "../lists.js";
import { MAX_PARTS } from "../turn-fields.js";

/** Where a body has its pictures' data. */
export const PICTURE_PATHS = /^messages\.\d+(\.content\.\d+){1,2}\.source\.(data|url)$/;

const text = z.object({ type: z.literal("text"), text: z.string() });

const image = z.object({
  type: z.literal("image"),
  source: z.discriminatedUnion(
    "type",
    [z.object({ type: z.literal("base64"), data: z.string() }), z.object({ type: z.literal("url"), url: z.string() })],
    "Send the picture as base64, since this server stores no files",
  ),
});

const document = z.object({
  type: z.literal("document"),
  title: z.string().nullish(),
  context: z.string().nullish(),
  source: z.object({
    type: z.literal("text", "Only documents of plain text are supported, not PDFs"),
    data: z.string(),
  }),
});

function blocksOf<Block>(block: z.ZodType<Block>): z.ZodType<(Block | z.infer<typeof text>)[]> {
  const asBlocks = z.string().transform((given) => [{ type: "text" as const, text: given }]);
  return z.union([asBlocks, list(block, { max: MAX_PARTS })], "expected a string or an array of blocks");
}

const toolReference = z.object({ type: z.literal("tool_reference"), tool_name: z.string() });
const shown = z.discriminatedUnion("type", [text, image, document, toolReference]);

const block = z.discriminatedUnion("type", [
  ...shown.options,
  z.object({ type: z.literal("thinking"), thinking: z.string(), signature: z.string().nullish() }),
  z.object({ type: z.literal("redacted_thinking") }),
  z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: jsonObject }),
  z.object({
    type: z.literal("tool_result"),
    tool_use_id: z.string(),
    content: blocksOf(shown).nullish(),
    is_error: z.boolean().nullish(),
  }),
]);
export type Block = z.infer<typeof block>;

export const systemField = blocksOf(text);
export const contentField = blocksOf(block);
