// The input items of a Responses request, as a chat's messages and tools.
import { z } from "zod";
import { type ChatMessage, type Effort, paragraphs } from "../../text/chat.js";
import { Attachments, type Content, type Conversation, contentOf } from "../content.js";
import { jsonObject, list } from "../lists.js";
import { effort, MAX_MESSAGES } from "../turn-fields.js";
import { flatName, INPUT, SEARCH, Toolbox, toolsField } from "./tools.js";

export const STATELESS = "this server stores nothing; send the whole conversation in 'input'";

/** Where a body has its pictures' URLs. */
export const PICTURE_PATHS = /^input\.\d+\.(content|output)\.\d+\.image_url(\.url)?$/;

const content = contentOf(["input_text", "output_text", "text", "reasoning_text", "summary_text"], "input_image");
const callFields = { call_id: z.string(), name: z.string(), namespace: z.string().nullish() };

const item = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("message").nullish(),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content,
  }),
  z.object({ type: z.literal("function_call"), ...callFields, arguments: z.string() }),
  z.object({ type: z.literal("custom_tool_call"), ...callFields, input: z.string() }),
  z.object({
    type: z.literal("tool_search_call"),
    call_id: z.string().nullish(),
    arguments: z.union([z.string(), jsonObject]),
  }),
  z.object({ type: z.enum(["function_call_output", "custom_tool_call_output"]), call_id: z.string(), output: content }),
  z.object({ type: z.literal("tool_search_output"), call_id: z.string().nullish(), tools: toolsField }),
  z.object({ type: z.literal("additional_tools"), tools: toolsField }),
  z.object({ type: z.literal("agent_message"), author: z.string(), content }),
  z.object({ type: z.literal("configuration_update"), reasoning: z.object({ effort }).nullish() }),
  z.object({ type: z.literal("reasoning"), content: content.nullish(), summary: content.nullish() }),
  z
    .object({ type: z.literal("item_reference") })
    .refine(() => false, { error: STATELESS, params: { code: "unsupported_parameter" } })
    .pipe(z.never()),
]);
type Item = z.infer<typeof item>;

export const inputField = z.union(
  [
    z.string().transform((text): Item[] => [{ role: "user", content: text }]),
    list(item, { min: 1, max: MAX_MESSAGES }),
  ],
  "expected a string or an array of items",
);

type IdentifiedCall = NonNullable<ChatMessage["calls"]>[number];

function callOf(given: Extract<Item, { type: `${string}_call` }>): IdentifiedCall {
  const id = given.call_id ?? "";
  if (given.type === "tool_search_call") {
    const json = typeof given.arguments === "string" ? given.arguments : JSON.stringify(given.arguments);
    return { id, name: SEARCH, arguments: json };
  }
  const json = given.type === "function_call" ? given.arguments : JSON.stringify({ [INPUT]: given.input });
  return { id, name: flatName(given.name, given.namespace), arguments: json };
}

export interface Input extends Conversation {
  readonly toolbox: Toolbox;
  /** Set when an item has changed it. */
  readonly effort?: Effort;
}

/** An assistant's reasoning, text and calls are separate items here, and one message in a chat. */
export function inputOf(body: {
  readonly input: readonly Item[];
  readonly instructions?: string | null;
  readonly tools?: z.infer<typeof toolsField> | null;
}): Input {
  const attachments = new Attachments();
  const toolbox = new Toolbox();
  toolbox.list(body.tools ?? []);
  const messages: ChatMessage[] = body.instructions ? [{ role: "system", content: body.instructions }] : [];
  let latestEffort: Effort | undefined;
  let latest: { role: "assistant"; content: string; reasoning?: string; calls?: IdentifiedCall[] } | undefined;
  function assistant(): NonNullable<typeof latest> {
    if (!latest || messages.at(-1) !== latest) {
      latest = { role: "assistant", content: "" };
      messages.push(latest);
    }
    return latest;
  }
  for (const [index, each] of body.input.entries()) {
    const textOf = (given: Content | null | undefined, role: ChatMessage["role"], field = "content"): string =>
      attachments.textOf(given, role, `input[${index}].${field}`);
    if (each.type === "additional_tools") toolbox.list(each.tools);
    else if (each.type === "configuration_update") latestEffort = each.reasoning?.effort ?? latestEffort;
    else if (each.type === "agent_message")
      messages.push({ role: "user", content: `From ${each.author}:\n${textOf(each.content, "user")}` });
    else if (each.type === "tool_search_output")
      messages.push({ role: "tool", content: toolbox.find(each.tools), callId: each.call_id ?? "" });
    else if ("output" in each)
      messages.push({ role: "tool", content: textOf(each.output, "tool", "output"), callId: each.call_id });
    else if (each.type === "reasoning") {
      const thought = textOf(each.content, "assistant") || textOf(each.summary, "assistant", "summary");
      assistant().reasoning = paragraphs(assistant().reasoning, thought) || undefined;
    } else if (!("role" in each)) {
      const turn = assistant();
      turn.calls ??= [];
      turn.calls.push(callOf(each));
    } else if (each.role === "assistant")
      assistant().content = paragraphs(assistant().content, textOf(each.content, "assistant"));
    else messages.push({ role: each.role, content: textOf(each.content, each.role) });
  }
  return { messages, attachments, toolbox, effort: latestEffort };
}
