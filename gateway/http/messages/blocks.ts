// The content blocks of a Messages request.
import { z } from "zod";
import { isObject } from "../../../shared/is-object.js";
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
/** An agent keeps a result in its history, so refusing a PDF there would end its work for good. */
function pdfAsNote(given: unknown): unknown {
  const isPdf = isObject(given) && given.type === "document" && isObject(given.source) && given.source.type !== "text";
  return isPdf ? { type: "text", text: "[A document, which you cannot read.]" } : given;
}

const shown = z.discriminatedUnion("type", [text, image, document, toolReference]);

const block = z.discriminatedUnion("type", [
  ...shown.options,
  z.object({ type: z.literal("thinking"), thinking: z.string(), signature: z.string().nullish() }),
  z.object({ type: z.literal("redacted_thinking") }),
  z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: jsonObject }),
  z.object({
    type: z.literal("tool_result"),
    tool_use_id: z.string(),
    content: blocksOf(z.preprocess(pdfAsNote, shown)).nullish(),
    is_error: z.boolean().nullish(),
  }),
]);
export type Block = z.infer<typeof block>;

export const systemField = blocksOf(text);
export const contentField = blocksOf(block);
