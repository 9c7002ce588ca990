// Qwen3-Coder and Qwen3.5: <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
import type { Call, Tool } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments, readJsonCalls, readName } from "../json-calls.js";
import { TypedArguments } from "../typed-values.js";
import { HERMES } from "./hermes.js";

const [FUNCTION_START, FUNCTION_END] = ["<function=", "</function>"];
const [PARAMETER, PARAMETER_END] = ["<parameter=", "</parameter>"];
const END = "</tool_call>";
const CALL_END = `${FUNCTION_END}\n${END}`;

/**
 * Reads a value and its closing tag, which is part of the value unless a parameter or the call's end follows. In long
 * chats the model may leave the tag out, so a value also ends with the call, or where one of `laterKeys` opens.
 */
function* readValue(input: Reader, laterKeys: readonly string[], sink: (text: string) => void): Reading<boolean> {
  const closings = [`\n${PARAMETER_END}`, PARAMETER_END];
  const successors = [`\n${CALL_END}`, CALL_END, ...laterKeys.map((key) => `\n${PARAMETER}${key}>`)];
  yield* input.skip("\n");
  for (;;) {
    const marker = yield* input.until([...closings, ...successors], sink);
    if (marker === undefined) return false;
    const closing = (yield* input.skipAny(closings)) ?? "";
    const gap = yield* input.space();
    if (yield* input.seesAny([PARAMETER, FUNCTION_END, END])) return true;
    sink(closing + gap);
  }
}

function* read(input: Reader, progress: CallProgress, tools: readonly Tool[]): Reading<Call[] | undefined> {
  if (!(yield* input.skip(FUNCTION_START))) return yield* readJsonCalls(input, progress);
  const name = yield* readName(input);
  if (!(yield* input.skip(">"))) return undefined;
  // A forced call has JSON here.
  const json = yield* readArguments(input, name, progress);
  yield* input.space();
  const typed = new TypedArguments(name, tools, progress);
  while (!json && (yield* input.skip(PARAMETER))) {
    const key = yield* input.before(/[>\n]/);
    if (!key || !(yield* input.skip(">"))) return undefined;
    if (!(yield* typed.read(key, (sink) => readValue(input, typed.unwrittenKeys, sink)))) return undefined;
  }
  if (!(yield* input.skip(FUNCTION_END)) && !(yield* input.sees(END))) return undefined;
  return [{ name, arguments: json || typed.close() }];
}

export const QWEN_XML: ToolFormat = {
  ...HERMES,
  isUsedBy: ({ has, knowsTools }) => knowsTools && has(HERMES.start) && has(FUNCTION_START) && has("<parameter="),
  innerStart: FUNCTION_START,
  startInThought: `<tool_call>\n${FUNCTION_START}`,
  read,
  argumentSyntax: {
    kind: "elements",
    beforeKey: PARAMETER,
    beforeText: [">\n"],
    afterValue: `\n${PARAMETER_END}`,
    closing: FUNCTION_END,
    reserved: [PARAMETER_END, `\n${PARAMETER}`, CALL_END],
  },
  forced: {
    before: (name) => `<tool_call>\n${FUNCTION_START}${name}>\n`,
    after: `\n${FUNCTION_END}\n</tool_call>`,
    separator: "\n",
  },
};
