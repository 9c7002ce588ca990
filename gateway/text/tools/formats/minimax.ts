// MiniMax-M2: <minimax:tool_call><invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke></minimax:tool_call>
import type { ToolFormat } from "../format.js";
import { invocations } from "../invocations.js";

const [START, END] = ["<minimax:tool_call>", "</minimax:tool_call>"];

export const MINIMAX: ToolFormat = {
  ...invocations(START, END, ""),
  isUsedBy: ({ has }) => has(START) && has("<parameter name="),
  markers: [START, END],
  tokensOnly: true,
};
