// Making texts fit what a model can read at once.
import { invalid, type RingletError } from "../../shared/errors.js";
import { sum } from "../../shared/sum.js";
import { type Frame, frameTokens } from "../../shared/text/frame.js";
import type { Beginning } from "../../shared/text/tokenizer.js";

export const ASK_TO_TRUNCATE =
  "Shorten it, or set 'truncate' to true to read only its beginning. For a client that cannot, start the gateway with " +
  "--default-truncate, or give the model 'defaults: {truncate: true}'.";
/**
 * When both texts of a pair are cut, the longer keeps the odd token. To tell which is longer, each is tokenized up to
 * this many times the context.
 */
export const PAIR_READ_AHEAD = 16;

/** The tokens that `frame` leaves for text. `param` is what set `maxTokens`, if the model did not. */
export function roomIn(frame: Frame, maxTokens: number, param = "model"): number {
  const room = maxTokens - frameTokens(frame);
  if (room > 0) return room;
  const message = `A limit of ${maxTokens} tokens leaves no room beside the model's ${frameTokens(frame)} special tokens.`;
  throw invalid(message, { param, code: "invalid_value" });
}

/** Clients match "maximum context length". */
export function tooLong(
  param: string,
  texts: readonly Beginning[],
  frame: Frame,
  maxTokens: number,
  cure: string,
): RingletError {
  const tokens = frameTokens(frame) + sum(texts.map(({ ids }) => ids.length));
  const count = texts.every(({ whole }) => whole) ? tokens : `at least ${tokens}`;
  const message = `This model's maximum context length is ${maxTokens} tokens, but '${param}' comes to ${count}. ${cure}`;
  return invalid(message, { param, code: "context_length_exceeded" });
}

/** One text or a pair, cut as transformers' `longest_first` does: the shorter stays whole if half of the room holds it. */
export function cutToFit(texts: readonly (readonly number[])[], room: number): (readonly number[])[] {
  if (sum(texts.map(({ length }) => length)) <= room) return [...texts];
  const [first, second] = texts;
  if (!second) return [first.slice(0, room)];
  const shorter = Math.min(first.length, second.length, Math.floor(room / 2));
  const kept = first.length > second.length ? room - shorter : shorter;
  return [first.slice(0, kept), second.slice(0, room - kept)];
}
