// Gemma 4: <|tool_call>call:NAME{key:<|"|>text<|"|>,other:[1,true]}<tool_call|>

import { escaped } from "../../../../shared/format.js";
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readJsonString, readName } from "../json-calls.js";
import { withJsonConstant } from "../typed-values.js";

const [START, END] = ["<|tool_call>", "<tool_call|>"];
const QUOTE = '<|"|>';
const CALL = "call:";

/** Rewrites a key, or a value that is no object or list, as JSON. False if there is none. A forced call has JSON's strings. */
function* readScalar(input: Reader, isKey: boolean, write: (json: string) => void): Reading<boolean> {
  if (yield* input.sees('"')) {
    yield* input.tapped(readJsonString(input), write);
    return true;
  }
  if (yield* input.skip(QUOTE)) {
    write('"');
    const isClosed = yield* input.enclosed(QUOTE, isKey ? [":"] : [",", "}", "]"], (text) => write(escaped(text)));
    if (isClosed) write('"');
    return isClosed;
  }
  const word = (yield* input.before(isKey ? /[:}<]/ : /[,}\]<]/)).trim();
  if (word) write(isKey ? JSON.stringify(word) : withJsonConstant(word));
  return word !== "";
}

/** Rewrites an object as JSON, piece by piece. Whether that is valid is judged later, as for every format. */
function* readObject(input: Reader, write: (json: string) => void): Reading<void> {
  const open: string[] = [];
  let isKey = false;
  do {
    yield* input.space();
    const sign = yield* input.skipAny(["{", "[", "}", "]", ",", ":"]);
    if (sign) write(sign === "," || sign === ":" ? `${sign} ` : sign);
    else if (!(yield* readScalar(input, isKey, write))) return;
    if (sign === "{" || sign === "[") open.push(sign);
    if (sign === "}" || sign === "]") open.pop();
    isKey = open.at(-1) === "{" && (sign === "{" || sign === ",");
  } while (open.length > 0);
}

function* read(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  if (!(yield* input.skip(CALL))) return undefined;
  const name = yield* readName(input);
  progress.open(name);
  yield* input.space();
  if (!(yield* input.sees("{"))) return undefined;
  let json = "";
  yield* readObject(input, (piece) => {
    json += piece;
    progress.write(piece);
  });
  progress.close();
  return [{ name, arguments: json }];
}

export const GEMMA: ToolFormat = {
  isUsedBy: ({ has }) => has(START + CALL),
  start: START,
  end: END,
  startInThought: START,
  bareStart: CALL,
  markers: [START, END, QUOTE],
  tokensOnly: true,
  // Results are part of the model's own turn, so after its calls it opens the first.
  endTokens: ["<|tool_response>"],
  read,
  argumentSyntax: { kind: "bare keys", quote: QUOTE },
  forced: { before: (name) => START + CALL + name, after: END, separator: "" },
  // The template would put it after the results, and then end the turn that the model is to go on with.
  textBesideCalls: "alwaysBefore",
  preamble: { anchor: START, write: (text) => text },
};
