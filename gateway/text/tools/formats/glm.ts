// GLM-4.5 to 4.7: <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
import type { Call, Tool } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments, readName } from "../json-calls.js";
import { TypedArguments } from "../typed-values.js";

const [START, END] = ["<tool_call>", "</tool_call>"];
const [KEY, KEY_END] = ["<arg_key>", "</arg_key>"];
const [VALUE, VALUE_END] = ["<arg_value>", "</arg_value>"];

function* read(input: Reader, progress: CallProgress, tools: readonly Tool[]): Reading<Call[] | undefined> {
  const name = yield* readName(input);
  // A forced call has JSON here.
  const json = yield* readArguments(input, name, progress);
  yield* input.space();
  const typed = new TypedArguments(name, tools, progress);
  while (!json && (yield* input.skip(KEY))) {
    let key = "";
    if (!(yield* input.enclosed(KEY_END, [VALUE], (text) => (key += text)))) return undefined;
    yield* input.skip(VALUE);
    if (!(yield* typed.read(key, (sink) => input.enclosed(VALUE_END, [KEY, END], sink)))) return undefined;
  }
  if (!(yield* input.sees(END))) return undefined;
  return [{ name, arguments: json || typed.close() }];
}

export const GLM: ToolFormat = {
  isUsedBy: ({ has, knowsTools }) => knowsTools && has(START) && has(KEY) && !has("<tool_sep>"),
  start: START,
  end: END,
  startInThought: START,
  markers: [START, END, KEY, KEY_END, VALUE, VALUE_END],
  shownMarkers: [KEY, KEY_END, VALUE, VALUE_END],
  tokensOnly: true,
  // A turn has no closing tag: the model writes the role that speaks next.
  endTokens: ["<|user|>", "<|observation|>"],
  read,
  argumentSyntax: {
    kind: "elements",
    beforeKey: KEY,
    beforeText: [KEY_END + VALUE, `${KEY_END}\n${VALUE}`],
    afterValue: VALUE_END,
    closing: END,
    reserved: [VALUE_END],
  },
  forced: { before: (name) => `${START}${name}\n`, after: `\n${END}`, separator: "\n" },
};
