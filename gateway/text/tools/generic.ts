// Tools for a template that has no notion of them: the system message describes them, and calls and results are text.
// Small models are sensitive to this wording. After changing it, run `npm run bench -- tools`.
import type { Call, ChatMessage, Tool } from "../chat.js";
import { isSystem, joined } from "../template/repairs.js";
import { GENERIC, type ToolFormat } from "./formats.js";

const AFTER_RESULTS = "Answer my request from this, in plain text. Call a tool only if you still need something else.";

function written(calls: readonly Call[], format: ToolFormat): string {
  const { before, after, separator } = format.forced;
  if (format !== GENERIC) return calls.map((call) => before(call.name) + call.arguments + after).join(separator);
  const items = calls.map((call) => `{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments}}`);
  return `${format.start}[${items.join(", ")}]${format.end}`;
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

export function withGenericTools(
  messages: readonly ChatMessage[],
  tools: readonly Tool[],
  format: ToolFormat,
): ChatMessage[] {
  const plain: ChatMessage[] = [];
  const names = new Map<string | undefined, string>();
  let results = "";
  for (const [index, { calls, callId, ...message }] of messages.entries()) {
    for (const { id, name } of calls ?? []) names.set(id, name);
    if (message.role !== "tool") {
      plain.push(calls ? { ...message, content: joined(message.content, written(calls, format)) } : message);
      continue;
    }
    const name = names.get(callId) ?? message.name;
    results = joined(results, `${name ? `The tool ${name}` : "A tool"} returned:\n${message.content}`);
    if (messages[index + 1]?.role === "tool") continue;
    plain.push({ role: "user", content: joined(results, tools.length > 0 ? AFTER_RESULTS : "") });
    results = "";
  }
  if (tools.length === 0) return plain;
  const system = isSystem(plain[0]) ? plain.shift() : undefined;
  return [{ role: "system", content: joined(system?.content, instructions(tools, format)) }, ...plain];
}
