// Reads reasoning that stands between two markers.
import { type Reader, type Reading, TrailingSpace } from "../markers.js";
import type { Beginning, Sorted } from "./format.js";

/** Reads the inside of a thought, its `end`, and the whitespace round both. */
export function* readThought(input: Reader, sorted: Sorted, end: string, callStart?: string): Reading<void> {
  const space = new TrailingSpace();
  sorted.thinking = true;
  yield* input.space();
  yield* input.until(callStart ? [end, callStart] : [end], (text) => (sorted.reasoning += space.push(text)));
  yield* input.skip(end);
  sorted.thinking = false;
  yield* input.space();
}

/** Reads the thought that a reply opens with, if it has one. */
export function* readOpeningThought(
  input: Reader,
  sorted: Sorted,
  { place, callStart }: Beginning,
  start: string,
  end: string,
): Reading<void> {
  if (place === "answer") return;
  const lead = yield* input.space();
  // A model may open the thought again after the template did.
  if ((yield* input.skip(start)) || place === "thought") yield* readThought(input, sorted, end, callStart);
  else sorted.content += lead;
}

export function* readAnswer(input: Reader, sorted: Sorted): Reading<void> {
  yield* input.until([], (text) => (sorted.content += text));
}
