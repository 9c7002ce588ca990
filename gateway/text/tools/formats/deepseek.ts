// DeepSeek-V3, R1 and V3.1: a section of calls, each a name and JSON between tokens of their own.
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments, readName } from "../json-calls.js";

const [SECTION, SECTION_END] = ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"];
const [CALL, CALL_END] = ["<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"];
const SEPARATOR = "<｜tool▁sep｜>";
const FENCE = "```";

/** V3.1 writes the name before the separator. V3 and R1 write `function` there, and then the name and fenced JSON. */
function* read(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  if (!(yield* input.skip(CALL))) return undefined;
  const first = yield* readName(input);
  if (!(yield* input.skip(SEPARATOR))) return undefined;
  const name = (yield* readName(input)) || first;
  yield* input.space();
  if (yield* input.skip(FENCE)) yield* input.skip("json");
  const json = yield* readArguments(input, name, progress);
  for (const closing of [FENCE, CALL_END]) {
    yield* input.space();
    yield* input.skipClosing(closing);
  }
  return [{ name, arguments: json }];
}

export const DEEPSEEK_V3_1: ToolFormat = {
  // R1's distils have its template, but neither the tokens nor the training.
  isUsedBy: ({ has, hasToken }) => has(SEPARATOR) && hasToken(SEPARATOR),
  start: SECTION,
  innerStart: CALL,
  end: SECTION_END,
  markers: [SECTION, SECTION_END, CALL, CALL_END, SEPARATOR],
  tokensOnly: true,
  read,
  forced: {
    opening: SECTION,
    before: (name) => CALL + name + SEPARATOR,
    after: CALL_END,
    separator: "",
    closing: SECTION_END,
  },
};

export const DEEPSEEK_V3: ToolFormat = {
  ...DEEPSEEK_V3_1,
  isUsedBy: (evidence) => DEEPSEEK_V3_1.isUsedBy(evidence) && evidence.has(`${FENCE}json`),
  forced: {
    ...DEEPSEEK_V3_1.forced,
    before: (name) => `${CALL}function${SEPARATOR}${name}\n${FENCE}json\n`,
    after: `\n${FENCE}${CALL_END}`,
    separator: "\n",
  },
};
