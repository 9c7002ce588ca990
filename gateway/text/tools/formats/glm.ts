// GLM-4.5 to 4.7: <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
import type { Call, Tool } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { ToolFormat } from "../format.js";
import { readArguments, readName } from "../json-calls.js";
import { type Parameter, typedArguments } from "../typed-values.js";

const [START, END] = ["<tool_call>", "</tool_call>"];
const [KEY, KEY_END] = ["<arg_key>", "</arg_key>"];
const [VALUE, VALUE_END] = ["<arg_value>", "</arg_value>"];

function* read(input: Reader, tools: readonly Tool[]): Reading<Call[] | undefined> {
  const name = yield* readName(input);
  // A forced call has JSON here.
  const json = yield* readArguments(input);
  yield* input.space();
  const parameters: Parameter[] = [];
  while (yield* input.skip(KEY)) {
    const key = yield* input.enclosed(KEY_END, [VALUE]);
    yield* input.skip(VALUE);
    const text = yield* input.enclosed(VALUE_END, [KEY, END]);
    if (key === undefined || text === undefined) return undefined;
    parameters.push({ key, text });
  }
  if (!(yield* input.sees(END))) return undefined;
  return [{ name, arguments: json || typedArguments(parameters, name, tools) }];
}

export const GLM: ToolFormat = {
  isUsedBy: ({ has, knowsTools }) => knowsTools && has(START) && has(KEY) && !has("<tool_sep>"),
  start: START,
  end: END,
  markers: [START, END, KEY, KEY_END, VALUE, VALUE_END],
  shownMarkers: [KEY, KEY_END, VALUE, VALUE_END],
  tokensOnly: true,
  // A turn has no closing tag: the model writes the role that speaks next.
  endTokens: ["<|user|>", "<|observation|>"],
  read,
  forced: { before: (name) => `${START}${name}\n`, after: `\n${END}`, separator: "\n" },
};
