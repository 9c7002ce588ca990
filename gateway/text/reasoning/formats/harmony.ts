// gpt-oss: a reply is several messages, each <|start|>assistant<|channel|>CHANNEL<|message|>TEXT<|end|>.
// `analysis` is reasoning, a message with a recipient is a call, and the rest is for the user.
import type { Reader, Reading } from "../../markers.js";
import type { Beginning, ReasoningFormat, Sorted } from "../format.js";

const START = "<|start|>";
const CHANNEL = "<|channel|>";
const CONSTRAIN = "<|constrain|>";
const MESSAGE = "<|message|>";
const END = "<|end|>";
const ANALYSIS = `${CHANNEL}analysis`;

export const CALL_START = `${START}assistant${CHANNEL}commentary to=`;
export const JSON_BODY = ` ${CONSTRAIN}json${MESSAGE}`;

export function callHeader(recipient: string): string {
  return CALL_START + recipient + JSON_BODY;
}

/** What the model tells the user before a call. */
export function preamble(text: string): string {
  return `${START}assistant${CHANNEL}commentary${MESSAGE}${text}${END}`;
}

/** Empty for text with no header. The first message's has no START, which is in the prompt. */
function* readHeader(input: Reader, sorted: Sorted): Reading<string> {
  let header = "";
  yield* input.space();
  if (!(yield* input.seesAny([START, CHANNEL, CONSTRAIN, MESSAGE, "to="]))) return header;
  // A header's tokens are no part of the answer, so they count with the reasoning.
  sorted.thinking = true;
  yield* input.until([MESSAGE], (text) => (header += text));
  yield* input.skip(MESSAGE);
  return header;
}

function* read(input: Reader, sorted: Sorted, { place }: Beginning): Reading<void> {
  const gaps = { reasoning: "", content: "" };
  let header = place === "turn" ? yield* readHeader(input, sorted) : place === "thought" ? ANALYSIS : "";
  while (!(yield* input.isAtEnd())) {
    // The recipient may come before the channel or after it.
    const recipient = /\bto=(?!assistant\b)([^\s<]+)/.exec(header)?.[1];
    const kind = header.includes(ANALYSIS) && !recipient ? "reasoning" : "content";
    sorted.thinking = kind === "reasoning";
    let lead = recipient ? callHeader(recipient) : gaps[kind];
    yield* input.until([END, START, CHANNEL], (text) => {
      if (text === "") return;
      sorted[kind] += lead + text;
      lead = "";
      gaps[kind] = "\n\n";
    });
    yield* input.skip(END);
    header = yield* readHeader(input, sorted);
  }
}

export const HARMONY_CHANNELS: ReasoningFormat = {
  isUsedBy: (has) => has(ANALYSIS) && has(MESSAGE),
  opening: ANALYSIS + MESSAGE,
  end: END,
  closing: END,
  thinksUnasked: true,
  answerOpening: `${START}assistant${CHANNEL}final${MESSAGE}`,
  markers: [START, CHANNEL, CONSTRAIN, MESSAGE, END],
  holdsCalls: true,
  read,
  field: "thinking",
  efforts: { none: "low", minimal: "low", low: "low", medium: "medium", high: "high", xhigh: "high", max: "high" },
};
