import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { MAX_TOP_LOGPROBS } from "../../../shared/step-limits.js";
import type { ServedModel } from "../../models/served-model.js";
import type { TurnRequest } from "../../text/assistant.js";
import { type ChatMessage, paragraphs } from "../../text/chat.js";
import type { Allowance } from "../../text/memory-budget.js";
import { Attachments, type Conversation, contentOf } from "../content.js";
import { generationFields, isEmpty, refused } from "../fields.js";
import { settingsOf } from "../generation.js";
import { jsonObject, list } from "../lists.js";
import { formatOf, grammarField, grammarOf, schemaFields } from "../response-format.js";
import {
  effort,
  functionFields,
  MAX_MESSAGES,
  MAX_PARTS,
  MAX_TOOLS,
  thinkingOf,
  toolMode,
  toolName,
  toolOf,
} from "../turn-fields.js";

const calledFunction = z
  .object({
    name: z.string(),
    arguments: z.union([z.string(), jsonObject.transform((value) => JSON.stringify(value))]).nullish(),
  })
  .transform(({ name, arguments: args }) => ({ name, arguments: args || "{}" }));

const callId = z.string().nullish();
const call = z.union(
  [
    z
      .object({ id: callId, function: calledFunction })
      .transform(({ id, function: called }) => ({ id: id ?? "", ...called })),
    z
      .object({ id: callId, custom: z.object({ name: z.string(), input: z.string() }) })
      .transform(({ id, custom }) => ({ id: id ?? "", name: custom.name, arguments: custom.input })),
  ],
  "expected a call of a function",
);

const message = z
  .object({
    role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
    content: contentOf(["text"], "image_url").nullish(),
    name: z.string().nullish(),
    refusal: z.string().nullish(),
    prefix: z.boolean().nullish(),
    reasoning_content: z.string().nullish(),
    reasoning: z.string().nullish().catch(undefined),
    tool_calls: list(call, { max: MAX_PARTS }).nullish(),
    function_call: calledFunction.nullish(),
    tool_call_id: z.string().nullish(),
  })
  .refine(({ role, content }) => role === "assistant" || role === "function" || (content ?? null) !== null, {
    path: ["content"],
    error: "only an assistant message may have no content",
    params: { code: "missing_required_parameter" },
  });

/** Where a body has its pictures' URLs. */
export const PICTURE_PATHS = /^messages\.\d+\.content\.\d+\.image_url(\.url)?$/;

export const chatSchema = generationFields.extend({
  messages: list(message, { min: 1, max: MAX_MESSAGES }),
  max_completion_tokens: z.int().min(1).nullish(),
  max_tokens: z.int().min(1).nullish(),
  reasoning_effort: effort,
  reasoning: z.object({ effort }).nullish(),
  chat_template_kwargs: jsonObject.nullish(),
  logprobs: z.boolean().nullish(),
  top_logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).nullish(),
  tools: list(z.object({ type: z.literal("function"), function: functionFields }), { max: MAX_TOOLS }).nullish(),
  tool_choice: z
    .union(
      [toolMode, z.object({ function: z.object({ name: toolName }) }).transform((choice) => choice.function)],
      "expected none, auto, required or a function",
    )
    .nullish(),
  parallel_tool_calls: z.boolean().nullish(),
  grammar: grammarField,
  response_format: z
    .discriminatedUnion("type", [
      z.object({ type: z.enum(["text", "json_object"]) }),
      z.object({ type: z.literal("json_schema"), json_schema: schemaFields }),
    ])
    .nullish(),
  functions: refused("use 'tools' in place of 'functions'", isEmpty),
  audio: refused("audio output is not supported"),
});
export type ChatBody = z.infer<typeof chatSchema>;

/** The role `function` and the field `function_call` are what tool calls were before they had ids. */
function chatMessageOf(given: z.infer<typeof message>, index: number, attachments: Attachments): ChatMessage {
  const role = given.role === "function" ? "tool" : given.role;
  const calls = [...(given.tool_calls ?? []), ...(given.function_call ? [{ id: "", ...given.function_call }] : [])];
  return {
    role,
    content: paragraphs(attachments.textOf(given.content, role, `messages[${index}].content`), given.refusal),
    name: given.name ?? undefined,
    reasoning: given.reasoning_content ?? given.reasoning ?? undefined,
    calls: calls.length > 0 ? calls : undefined,
    callId: given.tool_call_id ?? undefined,
  };
}

export function conversationOf(body: Pick<ChatBody, "messages">): Conversation {
  const attachments = new Attachments();
  return { messages: body.messages.map((given, index) => chatMessageOf(given, index, attachments)), attachments };
}

export function turnOf(
  served: ServedModel,
  body: ChatBody,
  { messages, attachments }: Conversation,
  allowance: Allowance,
): TurnRequest {
  if (!body.logprobs && body.top_logprobs) {
    throw invalid("'top_logprobs' needs 'logprobs' to be true.", { param: "top_logprobs", code: "invalid_value" });
  }
  const last = body.messages.at(-1);
  const format = body.response_format ?? undefined;
  return {
    ...settingsOf(
      served,
      body,
      body.max_completion_tokens ?? body.max_tokens ?? served.defaults.maxTokens ?? Infinity,
      allowance,
    ),
    topLogprobs: body.logprobs ? (body.top_logprobs ?? 0) : undefined,
    toolChoice: body.tool_choice ?? "auto",
    parallelCalls: body.parallel_tool_calls ?? true,
    streamsCalls: body.stream ?? false,
    format: formatOf(format?.type, format?.type === "json_schema" ? format.json_schema : {}, "response_format"),
    grammar: grammarOf(body),
    pictures: attachments.pictures,
    chat: {
      messages,
      pictureMark: attachments.mark,
      tools: body.tools?.map((tool) => toolOf(tool.function)),
      continueLast: last?.role === "assistant" && last.prefix === true,
      ...thinkingOf(body.reasoning_effort ?? body.reasoning?.effort),
      variables: body.chat_template_kwargs ?? undefined,
    },
  };
}
