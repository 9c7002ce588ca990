// Mistral and Mixtral 8x22B: [TOOL_CALLS][{"name": …, "arguments": …}], and later [TOOL_CALLS]NAME[ARGS]{…}
import { createHash } from "node:crypto";
import type { Call } from "../../chat.js";
import type { Reader, Reading } from "../../markers.js";
import type { CallProgress, ToolFormat } from "../format.js";
import { readArguments, readJsonCalls, readName, seesJson } from "../json-calls.js";

const START = "[TOOL_CALLS]";
const CALL_ID = "[CALL_ID]";
const ARGS = "[ARGS]";

function* read(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  if (yield* seesJson(input)) return yield* readJsonCalls(input, progress);
  const name = yield* readName(input);
  yield* input.space();
  if (yield* input.skip(CALL_ID)) yield* input.before(/[^\w\s-]/);
  if (!(yield* input.skip(ARGS))) return undefined;
  return [{ name, arguments: yield* readArguments(input, name, progress) }];
}

export const MISTRAL: ToolFormat = {
  isUsedBy: ({ has, knowsTools }) => knowsTools && has(START),
  start: START,
  bare: true,
  markers: [START, CALL_ID, ARGS],
  read,
  forced: { before: (name) => `${START}[{"name": "${name}", "arguments": `, after: "}]", separator: "" },
  // The templates refuse any id but nine letters and digits.
  idFor: ({ id }) => (/^[A-Za-z0-9]{9}$/.test(id) ? id : createHash("sha256").update(id).digest("hex").slice(0, 9)),
};

export const MISTRAL_ARGS: ToolFormat = {
  ...MISTRAL,
  isUsedBy: (evidence) => MISTRAL.isUsedBy(evidence) && evidence.has(ARGS),
  forced: { before: (name) => START + name + ARGS, after: "", separator: "" },
};
