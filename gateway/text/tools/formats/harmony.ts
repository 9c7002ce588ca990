// gpt-oss: a call is a message to `functions.NAME`. Its header varies, and the reasoning's reader passes on one form.
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import { CALL_START, callHeader, HARMONY_CHANNELS, JSON_BODY, preamble } from "../../reasoning/formats/harmony.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments } from "../json-calls.js";

function* read(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  yield* input.skip("functions.");
  const name = yield* input.before(/\s/);
  if (!(yield* input.skip(JSON_BODY))) return undefined;
  return [{ name, arguments: yield* readArguments(input, name, progress) }];
}

export const HARMONY: ToolFormat = {
  isUsedBy: ({ has }) => HARMONY_CHANNELS.isUsedBy(has),
  start: CALL_START,
  markers: HARMONY_CHANNELS.markers,
  asText: (call) => call.replace(JSON_BODY, ": "),
  tokensOnly: true,
  endTokens: ["<|call|>", "<|return|>"],
  read,
  forced: { before: (name) => callHeader(`functions.${name}`), after: "" },
  preamble: { anchor: "<|start|>", write: preamble },
};
