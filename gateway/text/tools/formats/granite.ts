// Granite 3: <|tool_call|>[{"name": …, "arguments": …}]
import type { ToolFormat } from "../format.js";
import { readJsonCalls } from "../json-calls.js";

const START = "<|tool_call|>";

export const GRANITE: ToolFormat = {
  isUsedBy: ({ has }) => has(START) && has("<|start_of_role|>"),
  start: START,
  // Under a client's own system message the template does not ask for the marker.
  bare: true,
  markers: [START],
  read: readJsonCalls,
  forced: {
    opening: `${START}[`,
    before: (name) => `{"name": "${name}", "arguments": `,
    after: "}",
    separator: ", ",
    closing: "]",
  },
};
