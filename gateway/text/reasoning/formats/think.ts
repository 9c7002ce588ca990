// Qwen, DeepSeek, GLM, MiniMax, Kimi and SmolLM3: <think>REASONING</think>ANSWER
import type { ReasoningFormat } from "../format.js";
import { readAnswer, readOpeningThought } from "../thought.js";

const [START, END] = ["<think>", "</think>"];

export const THINK: ReasoningFormat = {
  isUsedBy: (has) => has(START) || has(END),
  opening: `${START}\n`,
  end: END,
  closing: `\n${END}\n\n`,
  markers: [START, END],
  *read(input, sorted, beginning) {
    yield* readOpeningThought(input, sorted, beginning, START, END);
    yield* readAnswer(input, sorted);
  },
};

/** Qwen3.8, whose template refuses any level but these three. */
export const THINK_WITH_LEVELS: ReasoningFormat = {
  ...THINK,
  isUsedBy: (has) => THINK.isUsedBy(has) && has("reasoning_effort") && has("'xhigh', 'medium', 'low'"),
  efforts: { none: "low", minimal: "low", low: "low", medium: "medium", high: "xhigh", xhigh: "xhigh", max: "xhigh" },
};

/** GLM-4.5 and 4.6. */
export const THINK_ON_NEW_LINE: ReasoningFormat = {
  ...THINK,
  isUsedBy: (has) => has(`'\\n${START}${END}'`),
  opening: `\n${START}`,
};

/** DeepSeek-R1. Only some revisions of its template open the thought. */
export const THINK_AS_R1: ReasoningFormat = {
  ...THINK,
  isUsedBy: (has) => has(END) && has("<｜tool▁outputs▁begin｜>") && !has("thinking"),
  thinksUnasked: true,
};

/** Kimi K2 Thinking, whose template gives every earlier turn a thought, and has no variable to turn them off. */
export const THINK_UNASKED: ReasoningFormat = {
  ...THINK,
  isUsedBy: (has) => has(START + END) && !has("thinking"),
  opening: START,
  closing: END,
  thinksUnasked: true,
};
