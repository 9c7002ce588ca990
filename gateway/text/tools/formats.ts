// How each family of chat templates writes a tool call.
import { createHash } from "node:crypto";
import type { Tool } from "../chat.js";
import type { GrammarSpec } from "../grammar/compile.js";
import type { Shape } from "../grammar/schema.js";
import type { Reader, Reading } from "../markers.js";
import { readJsonCalls, readMistralCalls, type Written } from "./json-calls.js";
import { FUNCTION_START, readXmlCall } from "./xml-calls.js";

export interface ToolFormat {
  /** Begins a call, or a list of them. */
  readonly start: string;
  /** Begins a call whose model left `start` out. */
  readonly innerStart?: string;
  readonly end?: string;
  /** Whether JSON at the very start of a reply is a call, with no `start` before it. */
  readonly bare: boolean;
  /** The markup that a tokenizer may have as special tokens. */
  readonly markers: readonly string[];
  /** Reads what follows `start`. */
  read(input: Reader, tools: readonly Tool[]): Reading<Written>;
  /** What stands round a forced call's JSON arguments. */
  readonly forced: { before(name: string): string; after: string; separator: string };
}

export const HERMES: ToolFormat = {
  start: "<tool_call>",
  end: "</tool_call>",
  bare: false,
  markers: ["<tool_call>", "</tool_call>"],
  read: readJsonCalls,
  forced: {
    before: (name) => `<tool_call>\n{"name": "${name}", "arguments": `,
    after: "}\n</tool_call>",
    separator: "\n",
  },
};

/** For a template with no format of its own. Small models, such as SmolLM2, were taught calls as one list. */
export const GENERIC: ToolFormat = {
  ...HERMES,
  forced: {
    before: (name) => `<tool_call>[{"name": "${name}", "arguments": `,
    after: "}]</tool_call>",
    separator: "\n",
  },
};

export const QWEN_XML: ToolFormat = {
  ...HERMES,
  innerStart: FUNCTION_START,
  read: readXmlCall,
  forced: {
    before: (name) => `<tool_call>\n${FUNCTION_START}${name}>\n`,
    after: "\n</function>\n</tool_call>",
    separator: "\n",
  },
};

export const LLAMA3: ToolFormat = {
  start: "<|python_tag|>",
  bare: true,
  markers: ["<|python_tag|>"],
  read: readJsonCalls,
  forced: { before: (name) => `{"name": "${name}", "parameters": `, after: "}", separator: "; " },
};

export const MISTRAL: ToolFormat = {
  start: "[TOOL_CALLS]",
  bare: true,
  markers: ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
  read: readMistralCalls,
  forced: { before: (name) => `[TOOL_CALLS][{"name": "${name}", "arguments": `, after: "}]", separator: "" },
};

export const MISTRAL_ARGS: ToolFormat = {
  ...MISTRAL,
  forced: { before: (name) => `[TOOL_CALLS]${name}[ARGS]`, after: "", separator: "" },
};

/** GENERIC for a template with no notion of tools, or with a format that is not one of these. */
export function formatOf(template: string): ToolFormat {
  const has = (text: string): boolean => template.includes(text);
  if (!/\btools\b/.test(template) || !has("tool_calls")) return GENERIC;
  if (has(MISTRAL.start)) return has("[ARGS]") ? MISTRAL_ARGS : MISTRAL;
  if (has(FUNCTION_START)) return has(QWEN_XML.start) && has("<parameter=") ? QWEN_XML : GENERIC;
  // GLM's calls have Hermes' tags, but no JSON in them.
  if (has(HERMES.start)) return has("<arg_key>") ? GENERIC : HERMES;
  return has("<|start_header_id|>") && has('"parameters"') ? LLAMA3 : GENERIC;
}

export function callGrammar(
  format: ToolFormat,
  tools: readonly { name: string; shape: Shape }[],
  parallel: boolean,
): GrammarSpec {
  const { before, after, separator } = format.forced;
  const choices = tools.map(({ name, shape }) => ({
    before: before(name),
    shape,
    after,
  }));
  return { choices, separator: parallel ? separator : undefined };
}

/** Mistral's templates refuse any id but nine letters and digits. */
export function idForTemplate(format: ToolFormat, id: string): string {
  return format.start !== MISTRAL.start || /^[A-Za-z0-9]{9}$/.test(id)
    ? id
    : createHash("sha256").update(id).digest("hex").slice(0, 9);
}
