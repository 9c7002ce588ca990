// Tools for a template that has no notion of them: a system message describes them, and calls are in Hermes' format.
import type { ChatMessage, Tool } from "../chat-template.js";
import { HERMES } from "./formats.js";

function block(name: string, args: string): string {
  return `${HERMES.start}\n{"name": ${JSON.stringify(name)}, "arguments": ${args}}\n${HERMES.end}`;
}

function instructions(tools: readonly Tool[]): string {
  return [
    "You can call these functions:",
    ...tools.map((tool) => JSON.stringify(tool.function)),
    "To call one, reply with:",
    block("NAME", '{"ARGUMENT": "VALUE"}'),
    "Its result will come back inside <tool_response></tool_response>.",
  ].join("\n");
}

export function withGenericTools(messages: readonly ChatMessage[], tools: readonly Tool[]): ChatMessage[] {
  const plain: ChatMessage[] = [];
  for (const [index, { calls = [], callId: _, ...message }] of messages.entries()) {
    const texts = [message.content, ...calls.map((call) => block(call.name, call.arguments))].filter(
      (text) => text !== "",
    );
    if (message.role !== "tool") {
      plain.push({ ...message, content: texts.join("\n") });
      continue;
    }
    // Results in a row make one turn, since many templates insist that roles alternate.
    const earlier = messages[index - 1]?.role === "tool" ? `${plain.pop()?.content}\n` : "";
    plain.push({ role: "user", content: `${earlier}<tool_response>\n${message.content}\n</tool_response>` });
  }
  if (tools.length === 0) return plain;
  const system = plain[0].role === "system" || plain[0].role === "developer" ? plain.shift() : undefined;
  return [{ role: "system", content: (system ? `${system.content}\n\n` : "") + instructions(tools) }, ...plain];
}
