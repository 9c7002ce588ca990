// Writes into the messages what a template cannot show: the tools, the calls, or the results too.
// Small models are sensitive to this wording. After changing it, run `npm run bench -- tools`.
import { type Call, type ChatMessage, isSystem, paragraphs, type Tool } from "../chat.js";
import { hideMarkup } from "../template/markup.js";
import type { ToolFormat } from "./format.js";
import { GENERIC } from "./formats/generic.js";

const AFTER_RESULTS = "Answer my request from this, in plain text. Call a tool only if you still need something else.";

function written(calls: readonly Call[], format: ToolFormat): string {
  const markup = (text = ""): string => hideMarkup(text, format.markers);
  if (format === GENERIC) {
    const items = calls.map((call) => `{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments}}`);
    return `${markup(format.start)}[${items.join(", ")}]${markup(format.end)}`;
  }
  const { opening, before, after, separator, closing } = format.forced;
  const [beforeName, afterName] = markup(before("\0")).split("\0");
  const items = calls.map((call) => beforeName + call.name + afterName + call.arguments + markup(after));
  return markup(opening) + items.join(separator ?? "") + markup(closing);
}

function instructions(tools: readonly Tool[], format: ToolFormat): string {
  return [
    "You have access to the following tools:",
    `<tools>${JSON.stringify(tools)}</tools>`,
    "",
    "When the user's request needs a tool, reply with the calls alone, in this format:",
    written([{ name: "tool_name", arguments: '{"argument": "value"}' }], format),
    "Otherwise, answer in plain text.",
  ].join("\n");
}

/** The system message describes the tools. */
export function withToolsAsText(
  messages: readonly ChatMessage[],
  tools: readonly Tool[],
  format: ToolFormat,
): readonly ChatMessage[] {
  if (tools.length === 0) return messages;
  const system = isSystem(messages[0]) ? messages[0] : undefined;
  const content = paragraphs(system?.content, instructions(tools, format));
  return [{ role: "system", content }, ...messages.slice(system ? 1 : 0)];
}

/** Each turn's calls follow its text. */
export function withCallsAsText(messages: readonly ChatMessage[], format: ToolFormat): ChatMessage[] {
  return messages.map(({ calls, ...message }) =>
    calls ? { ...message, content: paragraphs(message.content, written(calls, format)) } : message,
  );
}

/** Each run of results becomes one user's message. */
export function withResultsAsText(messages: readonly ChatMessage[], offersTools: boolean): ChatMessage[] {
  const plain: ChatMessage[] = [];
  const names = new Map<string | undefined, string>();
  let results = "";
  for (const [index, message] of messages.entries()) {
    for (const { id, name } of message.calls ?? []) names.set(id, name);
    if (message.role !== "tool") {
      plain.push(message);
      continue;
    }
    const name = names.get(message.callId) ?? message.name;
    results = paragraphs(results, `${name ? `The tool ${name}` : "A tool"} returned:\n${message.content}`);
    if (messages[index + 1]?.role === "tool") continue;
    plain.push({ role: "user", content: paragraphs(results, offersTools ? AFTER_RESULTS : "") });
    results = "";
  }
  return plain;
}
