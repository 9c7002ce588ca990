// A text that is longer than a model can read goes through it in windows that overlap.
import { invalid } from "../../shared/errors.js";

/** For one request. Overlap counts each time that it is read, and so does a question. */
const MAX_WINDOW_TOKENS = 2 ** 20;
const MAX_WINDOWS = 16_384;

/** A half-open range of a text's tokens. */
export interface Window {
  readonly from: number;
  readonly to: number;
}

/** Cuts a request's texts into windows, and refuses it when they come to too much. */
export class Windows {
  private count = 0;
  private tokens = 0;

  /** `overlapField` is the parameter that sets the overlap. */
  constructor(private readonly overlapField: string) {}

  /** A text with more than this will be refused, so the rest of it need not be tokenized. */
  get tokensLeft(): number {
    return MAX_WINDOW_TOKENS - this.tokens;
  }

  /** A window holds `room` of the text's tokens, and `besides` others. As in transformers, the last may be short. */
  cut(tokens: number, room: number, overlap: number, besides: number): Window[] {
    if (tokens > room && overlap >= room) {
      const message = `Invalid '${this.overlapField}': windows cannot overlap by ${overlap} tokens, because each has room for ${room} of the text's.`;
      throw invalid(message, { param: this.overlapField, code: "invalid_value" });
    }
    const windows: Window[] = [];
    for (let from = 0; (windows.at(-1)?.to ?? 0) < tokens; from += room - overlap) {
      const to = Math.min(from + room, tokens);
      this.spend(besides + to - from);
      windows.push({ from, to });
    }
    return windows;
  }

  private spend(tokens: number): void {
    this.count++;
    this.tokens += tokens;
    if (this.count <= MAX_WINDOWS && this.tokens <= MAX_WINDOW_TOKENS) return;
    const message =
      `'inputs' comes to more than one request may have: ${MAX_WINDOW_TOKENS} tokens in ${MAX_WINDOWS} windows, ` +
      `counting overlap. Send less at once, or lower '${this.overlapField}'.`;
    throw invalid(message, { param: "inputs", code: "context_length_exceeded" });
  }
}
