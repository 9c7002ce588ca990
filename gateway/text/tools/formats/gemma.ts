// Gemma 4: <|tool_call>call:NAME{key:<|"|>text<|"|>,other:[1,true]}<tool_call|>
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { ToolFormat } from "../format.js";
import { readJsonString, readName } from "../json-calls.js";
import { withJsonConstant } from "../typed-values.js";

const [START, END] = ["<|tool_call>", "<tool_call|>"];
const QUOTE = '<|"|>';

/** Reads a key, or a value that is no object or list, as JSON. Empty if there is none. A forced call has JSON's strings. */
function* readScalar(input: Reader, isKey: boolean): Reading<string> {
  if (yield* input.sees('"')) return yield* readJsonString(input);
  if (yield* input.skip(QUOTE)) {
    const text = yield* input.enclosed(QUOTE, isKey ? [":"] : [",", "}", "]"]);
    return text === undefined ? "" : JSON.stringify(text);
  }
  const word = (yield* input.before(isKey ? /[:}<]/ : /[,}\]<]/)).trim();
  return isKey && word ? JSON.stringify(word) : withJsonConstant(word);
}

/** Rewrites an object as JSON, piece by piece. Whether that is valid is judged later, as for every format. */
function* readObject(input: Reader): Reading<string> {
  const open: string[] = [];
  let json = "";
  let isKey = false;
  do {
    yield* input.space();
    const sign = yield* input.skipAny(["{", "[", "}", "]", ",", ":"]);
    const piece = sign ?? (yield* readScalar(input, isKey));
    if (piece === "") break;
    json += sign === "," || sign === ":" ? `${sign} ` : piece;
    if (sign === "{" || sign === "[") open.push(sign);
    if (sign === "}" || sign === "]") open.pop();
    isKey = open.at(-1) === "{" && (sign === "{" || sign === ",");
  } while (open.length > 0);
  return json;
}

function* read(input: Reader): Reading<Call[] | undefined> {
  if (!(yield* input.skip("call:"))) return undefined;
  const name = yield* readName(input);
  return [{ name, arguments: yield* readObject(input) }];
}

export const GEMMA: ToolFormat = {
  isUsedBy: ({ has }) => has(`${START}call:`),
  start: START,
  end: END,
  markers: [START, END, QUOTE],
  tokensOnly: true,
  // Results are part of the model's own turn, so after its calls it opens the first.
  endTokens: ["<|tool_response>"],
  read,
  forced: { before: (name) => `${START}call:${name}`, after: END, separator: "" },
  // The template would put it after the results, and then end the turn that the model is to go on with.
  textBesideCalls: "alwaysBefore",
  preamble: { anchor: START, write: (text) => text },
};
