// Llama 3: {"name": …, "parameters": …}, at the start of a reply or after <|python_tag|>.
import type { ToolFormat } from "../format.js";
import { readJsonCalls } from "../json-calls.js";

export const LLAMA3: ToolFormat = {
  isUsedBy: ({ has, knowsTools }) =>
    knowsTools && has("<|start_header_id|>") && has('"parameters"') && !has("<function="),
  start: "<|python_tag|>",
  bare: true,
  markers: ["<|python_tag|>"],
  read: readJsonCalls,
  forced: { before: (name) => `{"name": "${name}", "parameters": `, after: "}", separator: "; " },
  // A call has no marker, so one that followed text would teach the model to write calls that cannot be found.
  textBesideCalls: "inOwnTurn",
};
