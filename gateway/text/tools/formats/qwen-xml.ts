// Qwen3-Coder and Qwen3.5: <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
import type { Call, Tool } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { ToolFormat } from "../format.js";
import { readArguments, readJsonCalls, readName } from "../json-calls.js";
import { type Parameter, typedArguments } from "../typed-values.js";
import { HERMES } from "./hermes.js";

const FUNCTION_START = "<function=";
const FUNCTION_END = "</function>";
const PARAMETER_END = "</parameter>";

function parametersIn(body: string): Parameter[] | undefined {
  const parameters: Parameter[] = [];
  // A closing tag that no parameter follows is part of a value.
  for (const part of body.split(/<\/parameter>(?:\s*(?=<parameter=)|$)/).filter(Boolean)) {
    const [tag, key] = /^<parameter=([^>\n]+)>\n?/.exec(part) ?? [];
    if (tag === undefined) return undefined;
    parameters.push({ key, text: part.slice(tag.length).replace(/\n$/, "") });
  }
  return parameters;
}

/** Reads up to the function's closing tag, which may also be part of a value. Undefined if it never comes. */
function* readBody(input: Reader): Reading<string | undefined> {
  let body = "";
  for (;;) {
    let part = "";
    yield* input.until([FUNCTION_END], (text) => (part += text));
    const complete = part.trimEnd().endsWith(PARAMETER_END) || (body === "" && part === "");
    body += part;
    if (!(yield* input.skip(FUNCTION_END))) return undefined;
    if (complete || (yield* input.sees("\n</tool_call>"))) return body;
    body += FUNCTION_END;
  }
}

function* read(input: Reader, tools: readonly Tool[]): Reading<Call[] | undefined> {
  if (!(yield* input.skip(FUNCTION_START))) return yield* readJsonCalls(input);
  const name = yield* readName(input);
  if (!(yield* input.skip(">"))) return undefined;
  // A forced call has JSON here, which its grammar can hold to the whole schema.
  const json = yield* readArguments(input);
  yield* input.space();
  const body = yield* readBody(input);
  if (body === undefined) return undefined;
  if (json) return [{ name, arguments: json }];
  const parameters = parametersIn(body.trimEnd());
  return parameters && [{ name, arguments: typedArguments(parameters, name, tools) }];
}

export const QWEN_XML: ToolFormat = {
  ...HERMES,
  isUsedBy: ({ has, knowsTools }) => knowsTools && has(HERMES.start) && has(FUNCTION_START) && has("<parameter="),
  innerStart: FUNCTION_START,
  startInThought: `<tool_call>\n${FUNCTION_START}`,
  read,
  forced: {
    before: (name) => `<tool_call>\n${FUNCTION_START}${name}>\n`,
    after: `\n${FUNCTION_END}\n</tool_call>`,
    separator: "\n",
  },
};
