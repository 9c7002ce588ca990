// DeepSeek-V3.2: <｜DSML｜invoke name="NAME"><｜DSML｜parameter name="KEY" string="true">VALUE</｜DSML｜parameter>…
import type { ToolFormat } from "../format.js";
import { invocations } from "../invocations.js";

const PREFIX = "｜DSML｜";

export const DSML: ToolFormat = {
  ...invocations(`<${PREFIX}function_calls>`, `</${PREFIX}function_calls>`, PREFIX, true),
  isUsedBy: ({ has }) => has(PREFIX) && has("function_calls>"),
  markers: [PREFIX],
  tokensOnly: true,
};
