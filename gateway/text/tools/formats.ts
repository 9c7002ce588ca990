// How each family of chat templates writes a tool call.
import { createHash } from "node:crypto";
import type { GrammarSpec } from "../grammar/grammar-worker.js";
import type { Shape } from "../grammar/schema.js";

export interface ToolFormat {
  /** Begins a call, or a list of them. */
  readonly start: string;
  /** Ends a call. Without one, calls run to the end of the reply. */
  readonly end?: string;
  /** Whether JSON at the very start of a reply is a call, with no `start` before it. */
  readonly bare: boolean;
  readonly argumentsKey: "arguments" | "parameters";
  /** How a forced call is written. A grammar cannot spell a special token, so `start` may be left out. */
  readonly forced: { before: string; after: string; separator: string };
}

export const HERMES: ToolFormat = {
  start: "<tool_call>",
  end: "</tool_call>",
  bare: false,
  argumentsKey: "arguments",
  forced: { before: "<tool_call>\n", after: "\n</tool_call>", separator: "\n" },
};

export const LLAMA3: ToolFormat = {
  start: "<|python_tag|>",
  bare: true,
  argumentsKey: "parameters",
  forced: { before: "", after: "", separator: "; " },
};

export const MISTRAL: ToolFormat = {
  start: "[TOOL_CALLS]",
  bare: true,
  argumentsKey: "arguments",
  forced: { before: "[", after: "]", separator: " " },
};

/** Undefined for a template with no notion of tools, or with a format that is not one of these. */
export function nativeFormatOf(template: string): ToolFormat | undefined {
  if (!/\btools\b/.test(template)) return undefined;
  if (template.includes(MISTRAL.start)) return MISTRAL;
  if (template.includes(HERMES.start) && !template.includes("<function=")) return HERMES;
  return template.includes("<|start_header_id|>") ? LLAMA3 : undefined;
}

export function callGrammar(
  format: ToolFormat,
  tools: readonly { name: string; shape: Shape }[],
  parallel: boolean,
): GrammarSpec {
  const { before, after, separator } = format.forced;
  const choices = tools.map(({ name, shape }) => ({
    before: `${before}{"name": "${name}", "${format.argumentsKey}": `,
    shape,
    after: `}${after}`,
  }));
  return { choices, separator: parallel ? separator : undefined };
}

/** Mistral's templates refuse any id but nine letters and digits. */
export function idForTemplate(format: ToolFormat | undefined, id: string): string {
  return format !== MISTRAL || /^[A-Za-z0-9]{9}$/.test(id)
    ? id
    : createHash("sha256").update(id).digest("hex").slice(0, 9);
}
