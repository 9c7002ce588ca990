// Gemma 4: <|channel>thought\nREASONING<channel|>ANSWER
import type { ReasoningFormat } from "../format.js";
import { readAnswer, readOpeningThought, readThought } from "../thought.js";

const [CHANNEL, CHANNEL_END] = ["<|channel>", "<channel|>"];
const NAME = "thought";
const CALL = "<|tool_call>";

export const GEMMA_THOUGHTS: ReasoningFormat = {
  isUsedBy: (has) => has(CHANNEL),
  opening: `${CHANNEL}${NAME}\n`,
  end: CHANNEL_END,
  closing: CHANNEL_END,
  markers: [CHANNEL, CHANNEL_END],
  *read(input, sorted, beginning) {
    if (beginning.place === "thought") yield* readOpeningThought(input, sorted, beginning, CHANNEL + NAME, CHANNEL_END);
    // A thought may come anywhere before the calls, and the model also writes either marker alone.
    while (!beginning.constrained) {
      const marker = yield* input.until([CHANNEL, CHANNEL_END, CALL], (text) => (sorted.content += text));
      if (marker === undefined || marker === CALL) break;
      if (yield* input.skip(CHANNEL_END)) continue;
      yield* input.skip(CHANNEL);
      sorted.thinking = true;
      if (yield* input.skip(NAME)) yield* readThought(input, sorted, CHANNEL_END);
      sorted.thinking = false;
    }
    yield* readAnswer(input, sorted);
  },
};
