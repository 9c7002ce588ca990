// Hermes, Qwen2.5, Qwen3 and Granite 4: <tool_call>{"name": …, "arguments": …}</tool_call>
import type { ToolFormat } from "../format.js";
import { readJsonCalls } from "../json-calls.js";

export const HERMES: ToolFormat = {
  // Other formats have the same tags, with no JSON in them.
  isUsedBy: ({ has, knowsTools }) => knowsTools && has("<tool_call>") && !has("<function=") && !has("<arg_key>"),
  start: "<tool_call>",
  end: "</tool_call>",
  markers: ["<tool_call>", "</tool_call>"],
  read: readJsonCalls,
  forced: {
    before: (name) => `<tool_call>\n{"name": "${name}", "arguments": `,
    after: "}\n</tool_call>",
    separator: "\n",
  },
};
