// Anthropic's messages as a chat's.
import { invalid } from "../../../shared/errors.js";
import { type ChatMessage, paragraphs } from "../../text/chat.js";
import { Attachments, type Content, type Conversation, pictureOfBase64 } from "../content.js";
import type { Block } from "./blocks.js";
import type { CountBody } from "./request.js";
import { thinkingIn } from "./signature.js";

/** It differs for each conversation, so no two would share a cached prefix. */
const BILLING_HEADER = "x-anthropic-billing-header:";

/** The tools that no reference has described yet, by name. */
type Tools = Map<string, NonNullable<CountBody["tools"]>[number]>;

function partOf(block: Block, tools: Tools): Content[number] {
  if (block.type === "text") return block.text;
  if (block.type === "document") return paragraphs(block.title, block.context, block.source.data);
  if (block.type === "image")
    return block.source.type === "url" ? { url: block.source.url } : pictureOfBase64(block.source.data);
  if (block.type !== "tool_reference") return "";
  const { description, input_schema } = tools.get(block.tool_name) ?? {};
  tools.delete(block.tool_name);
  return JSON.stringify({ name: block.tool_name, description, parameters: input_schema });
}

/** A part for each block, so that errors name the block's own index. Texts are parted by blank lines. */
function partsOf(blocks: readonly Block[], tools: Tools): Content {
  let followsText = false;
  return blocks.map((block) => {
    const part = partOf(block, tools);
    if (part === "") return part;
    const gap = followsText ? "\n\n" : "";
    followsText = typeof part === "string";
    return typeof part === "string" ? gap + part : part;
  });
}

/** After a user's own message, many templates write the earlier turns anew, so a reminder must not count as one. */
function isResultOrReminder(block: Block): boolean {
  return block.type === "tool_result" || (block.type === "text" && /^\s*(<system-reminder>|$)/.test(block.text));
}

function checkRoles(blocks: readonly Block[], role: ChatMessage["role"], path: string): void {
  const owners: Partial<Record<Block["type"], string>> = {
    tool_result: "user",
    tool_use: "assistant",
    thinking: "assistant",
  };
  const index = blocks.findIndex(({ type }) => (owners[type] ?? role) !== role);
  if (index < 0) return;
  const [param, { type }] = [`${path}[${index}]`, blocks[index]];
  throw invalid(`Invalid '${param}': only the ${owners[type]} may send a ${type} block.`, {
    param,
    code: "invalid_value",
  });
}

export function conversationOf({ system, messages: given, tools: offered }: CountBody): Conversation {
  const tools: Tools = new Map(offered?.map((tool) => [tool.name, tool]));
  const attachments = new Attachments();
  const textOf = (blocks: readonly Block[], role: ChatMessage["role"], path: string): string =>
    attachments.textOf(partsOf(blocks, tools), role, path);
  const instructions = textOf(system?.filter(({ text }) => !text.startsWith(BILLING_HEADER)) ?? [], "system", "system");
  const messages: ChatMessage[] = instructions ? [{ role: "system", content: instructions }] : [];
  for (const [index, { role, content: blocks }] of given.entries()) {
    const path = `messages[${index}].content`;
    const calls = [];
    let reasoning = "";
    checkRoles(blocks, role, path);
    for (const [position, block] of blocks.entries()) {
      if (block.type === "thinking") reasoning = paragraphs(reasoning, block.thinking || thinkingIn(block.signature));
      else if (block.type === "tool_use")
        calls.push({ id: block.id, name: block.name, arguments: JSON.stringify(block.input) });
      else if (block.type === "tool_result") {
        const result = textOf(block.content ?? [], "tool", `${path}[${position}].content`);
        messages.push({
          role: "tool",
          content: block.is_error ? `Error: ${result}` : result,
          callId: block.tool_use_id,
        });
      }
    }
    const content = textOf(blocks, role, path);
    const result = blocks.some(({ type }) => type === "tool_result") ? messages.at(-1) : undefined;
    if (result && blocks.every(isResultOrReminder)) {
      messages[messages.length - 1] = { ...result, content: paragraphs(result.content, content) };
      continue;
    }
    messages.push({ role, content, reasoning: reasoning || undefined, calls: calls.length > 0 ? calls : undefined });
  }
  return { messages, attachments };
}
