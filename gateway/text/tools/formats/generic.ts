// For a template with no format of its own. Small models, such as SmolLM2, were taught calls as one list.
import type { ToolFormat } from "../format.js";
import { HERMES } from "./hermes.js";

export const GENERIC: ToolFormat = {
  ...HERMES,
  isUsedBy: () => true,
  forced: {
    before: (name) => `<tool_call>[{"name": "${name}", "arguments": `,
    after: "}]</tool_call>",
    separator: "\n",
  },
};
