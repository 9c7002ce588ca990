// Granite 3.3: <think>REASONING</think><response>ANSWER</response>. Granite 3.2 has a phrase before each instead.
import { type Reader, type Reading, TrailingSpace } from "../../markers.js";
import type { ReasoningFormat, Sorted } from "../format.js";
import { readAnswer, readOpeningThought } from "../thought.js";
import { THINK } from "./think.js";

const [RESPONSE, RESPONSE_END] = ["<response>", "</response>"];
const [THOUGHT_PHRASE, ANSWER_PHRASE] = ["Here is my thought process:", "Here is my response:"];

/** A closing tag that more text follows is part of the answer. */
function* readResponse(input: Reader, sorted: Sorted): Reading<void> {
  const space = new TrailingSpace();
  const show = (text: string): void => {
    sorted.content += space.push(text);
  };
  yield* input.space();
  while (yield* input.until([RESPONSE_END], show)) {
    yield* input.skip(RESPONSE_END);
    const gap = yield* input.space();
    if (!(yield* input.isAtEnd())) show(RESPONSE_END + gap);
  }
}

export const GRANITE_TAGS: ReasoningFormat = {
  ...THINK,
  isUsedBy: (has) => has(RESPONSE + RESPONSE_END) && THINK.isUsedBy(has),
  markers: [...THINK.markers, RESPONSE, RESPONSE_END],
  *read(input, sorted, beginning) {
    yield* readOpeningThought(input, sorted, beginning, "<think>", THINK.end);
    const isFree = beginning.place !== "answer" && !beginning.constrained;
    if (isFree && (yield* input.skip(RESPONSE))) yield* readResponse(input, sorted);
    else yield* readAnswer(input, sorted);
  },
};

export const GRANITE_PHRASES: ReasoningFormat = {
  isUsedBy: (has) => has(THOUGHT_PHRASE),
  opening: `${THOUGHT_PHRASE}\n`,
  end: ANSWER_PHRASE,
  closing: `\n${ANSWER_PHRASE}\n`,
  markers: [],
  *read(input, sorted, beginning) {
    yield* readOpeningThought(input, sorted, beginning, THOUGHT_PHRASE, ANSWER_PHRASE);
    yield* readAnswer(input, sorted);
  },
};
