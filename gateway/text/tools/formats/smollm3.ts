// SmolLM3: Hermes' calls, from a template that takes its tools as `xml_tools`.
import type { ToolFormat } from "../format.js";
import { HERMES } from "./hermes.js";

export const SMOLLM3: ToolFormat = {
  ...HERMES,
  isUsedBy: ({ has }) => has("xml_tools"),
  variables: (tools) => ({ xml_tools: tools.map((tool) => tool.function) }),
};
