// Gemma 4: <|channel>thought\nREASONING<channel|>ANSWER
import type { ReasoningFormat } from "../format.js";
import { readAnswer, readOpeningThought, readThought } from "../thought.js";

const [CHANNEL, CHANNEL_END] = ["<|channel>", "<channel|>"];
const NAME = "thought";
const [CALL, CALL_END] = ["<|tool_call>", "<tool_call|>"];

export const GEMMA_THOUGHTS: ReasoningFormat = {
  isUsedBy: (has) => has(CHANNEL),
  opening: `${CHANNEL}${NAME}\n`,
  end: CHANNEL_END,
  closing: CHANNEL_END,
  markers: [CHANNEL, CHANNEL_END],
  *read(input, sorted, beginning) {
    const show = (text: string): string => (sorted.content += text);
    if (beginning.place === "thought") yield* readOpeningThought(input, sorted, beginning, CHANNEL + NAME, CHANNEL_END);
    // A thought may come anywhere outside a call, and the model also writes either marker alone.
    while (!beginning.constrained) {
      const marker = yield* input.until([CHANNEL, CHANNEL_END, CALL], show);
      if (marker === undefined) break;
      if (marker === CALL) {
        yield* input.until([CALL_END], show);
        continue;
      }
      if (yield* input.skip(CHANNEL_END)) continue;
      yield* input.skip(CHANNEL);
      sorted.thinking = true;
      if (yield* input.skip(NAME)) yield* readThought(input, sorted, CHANNEL_END, beginning.callStart);
      sorted.thinking = false;
    }
    yield* readAnswer(input, sorted);
  },
};
