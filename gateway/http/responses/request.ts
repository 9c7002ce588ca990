// A Responses request as a chat turn. Nothing is stored, so whatever refers to stored state is refused.
import { z } from "zod";
import type { ServedModel } from "../../models/served-model.js";
import type { TurnRequest } from "../../text/assistant.js";
import type { ChatMessage } from "../../text/chat.js";
import type { Allowance } from "../../text/memory-budget.js";
import { Attachments, type Content, type Conversation, contentOf } from "../content.js";
import { generationFields, refused } from "../fields.js";
import { settingsOf } from "../generation.js";
import { jsonObject, list } from "../lists.js";
import { formatOf, grammarField, grammarOf, schemaFields } from "../response-format.js";
import {
  effort,
  functionFields,
  MAX_MESSAGES,
  MAX_TOOLS,
  paragraphs,
  thinkingOf,
  toolMode,
  toolName,
  toolOf,
} from "../turn-fields.js";

export const STATELESS = "this server stores nothing; send the whole conversation in 'input'";

/** Where a body has its pictures' URLs. */
export const PICTURE_PATHS = /^input\.\d+\.(content|output)\.\d+\.image_url(\.url)?$/;

const content = contentOf(["input_text", "output_text", "text", "reasoning_text", "summary_text"], "input_image");

const item = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("message").nullish(),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content,
  }),
  z.object({ type: z.literal("function_call"), call_id: z.string(), name: z.string(), arguments: z.string() }),
  z.object({ type: z.literal("function_call_output"), call_id: z.string(), output: content }),
  z.object({ type: z.literal("reasoning"), content: content.nullish(), summary: content.nullish() }),
  z
    .object({ type: z.literal("item_reference") })
    .refine(() => false, { error: STATELESS, params: { code: "unsupported_parameter" } })
    .pipe(z.never()),
]);

/** Codex offers hosted tools whatever the server is. The model is told only of functions. */
const tool = z.union([
  functionFields.extend({ type: z.literal("function") }),
  z.object({ type: z.string().refine((type) => type !== "function") }),
]);

export const responsesSchema = generationFields.omit({ n: true, stream_options: true }).extend({
  input: z.union([z.string(), list(item, { min: 1, max: MAX_MESSAGES })], "expected a string or an array of items"),
  instructions: z.string().nullish(),
  max_output_tokens: z.int().min(1).nullish(),
  tools: list(tool, { max: MAX_TOOLS }).nullish(),
  tool_choice: z
    .union(
      [toolMode, z.object({ type: z.literal("function"), name: toolName })],
      "expected none, auto, required or a function",
    )
    .nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  grammar: grammarField,
  text: z
    .object({
      format: schemaFields
        .extend({ type: z.enum(["text", "json_object", "json_schema"]), name: z.string().nullish() })
        .nullish(),
    })
    .nullish(),
  reasoning: z.object({ effort }).nullish(),
  chat_template_kwargs: jsonObject.nullish(),
  metadata: jsonObject.nullish(),
  previous_response_id: refused(STATELESS),
  conversation: refused(STATELESS),
  prompt: refused(STATELESS),
  background: refused(STATELESS, (wanted) => wanted === false),
  top_logprobs: refused("log-probabilities need /v1/chat/completions", (count) => count === 0),
  truncation: refused("input is never truncated", (mode) => mode === "disabled"),
});
export type ResponsesBody = z.infer<typeof responsesSchema>;

type IdentifiedCall = NonNullable<ChatMessage["calls"]>[number];

/** An assistant's reasoning, text and calls are separate items here, and one message in a chat. */
export function conversationOf({ input, instructions }: ResponsesBody): Conversation {
  const attachments = new Attachments();
  const messages: ChatMessage[] = instructions ? [{ role: "system", content: instructions }] : [];
  let assistant: { role: "assistant"; content: string; reasoning?: string; calls?: IdentifiedCall[] } | undefined;
  const items = typeof input === "string" ? [{ type: undefined, role: "user", content: input } as const] : input;
  for (const [index, each] of items.entries()) {
    const textOf = (given: Content | null | undefined, role: ChatMessage["role"], field = "content"): string =>
      attachments.textOf(given, role, `input[${index}].${field}`);
    if (each.type === "function_call_output") {
      messages.push({ role: "tool", content: textOf(each.output, "tool", "output"), callId: each.call_id });
      continue;
    }
    if ("role" in each && each.role !== "assistant") {
      messages.push({ role: each.role, content: textOf(each.content, each.role) });
      continue;
    }
    if (!assistant || messages.at(-1) !== assistant) {
      assistant = { role: "assistant", content: "" };
      messages.push(assistant);
    }
    if (each.type === "function_call") {
      assistant.calls ??= [];
      assistant.calls.push({ id: each.call_id, name: each.name, arguments: each.arguments });
    } else if (each.type === "reasoning") {
      const thought = textOf(each.content, "assistant") || textOf(each.summary, "assistant", "summary");
      assistant.reasoning = paragraphs(assistant.reasoning, thought) || undefined;
    } else assistant.content = paragraphs(assistant.content, textOf(each.content, "assistant"));
  }
  return { messages, attachments };
}

export function turnOf(
  served: ServedModel,
  body: ResponsesBody,
  { messages, attachments }: Conversation,
  allowance: Allowance,
): TurnRequest {
  const format = body.text?.format ?? undefined;
  return {
    ...settingsOf(served, body, body.max_output_tokens ?? served.defaults.maxTokens ?? Infinity, allowance),
    toolChoice: body.tool_choice ?? "auto",
    parallelCalls: body.parallel_tool_calls ?? true,
    format: formatOf(format?.type, format ?? {}, "text.format"),
    grammar: grammarOf(body),
    pictures: attachments.pictures,
    chat: {
      messages,
      pictureMark: attachments.mark,
      tools: body.tools?.flatMap((each) => ("name" in each ? toolOf(each) : [])),
      continueLast: false,
      ...thinkingOf(body.reasoning?.effort),
      variables: body.chat_template_kwargs ?? undefined,
    },
  };
}
