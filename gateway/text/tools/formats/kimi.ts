// Kimi K2: a section of calls, each <|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{…}<|tool_call_end|>
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments, readName } from "../json-calls.js";

const [SECTION, SECTION_END] = ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"];
const [CALL, CALL_END] = ["<|tool_call_begin|>", "<|tool_call_end|>"];
const ARGUMENTS = "<|tool_call_argument_begin|>";

function* read(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  if (!(yield* input.skip(CALL))) return undefined;
  yield* input.space();
  yield* input.skip("functions.");
  const name = yield* readName(input);
  yield* input.before(/[^:\d\s]/);
  if (!(yield* input.skip(ARGUMENTS))) return undefined;
  const json = yield* readArguments(input, name, progress);
  yield* input.space();
  yield* input.skipClosing(CALL_END);
  return [{ name, arguments: json }];
}

export const KIMI: ToolFormat = {
  isUsedBy: ({ has }) => has(SECTION) && has(ARGUMENTS),
  start: SECTION,
  innerStart: CALL,
  end: SECTION_END,
  startInThought: SECTION,
  markers: [SECTION, SECTION_END, CALL, CALL_END, ARGUMENTS],
  tokensOnly: true,
  read,
  forced: {
    opening: SECTION,
    before: (name) => `${CALL}functions.${name}:0${ARGUMENTS}`,
    after: CALL_END,
    separator: "",
    closing: SECTION_END,
  },
  // A call's name is written only in its id, so a model that saw a client's ids would learn to leave the name out.
  idFor: ({ name, serial }) => `functions.${name}:${serial}`,
};

/** The first template numbers each turn's calls from 0, and a result's id must agree with that. */
export const KIMI_BY_TURN: ToolFormat = {
  ...KIMI,
  isUsedBy: (evidence) => KIMI.isUsedBy(evidence) && evidence.has("':' + loop.index0"),
  idFor: ({ name, position }) => `functions.${name}:${position}`,
};
