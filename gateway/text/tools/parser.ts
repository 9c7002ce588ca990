import type { Call, Tool } from "../chat.js";
import { Reader, type Reading, TrailingSpace } from "../markers.js";
import type { ToolFormat } from "./format.js";
import { isObject, jsonValueOf, seesJson } from "./json-calls.js";

/** Text, or a whole call. A call is held until it is complete, since one that does not parse must come out as text. */
export type Piece = string | Call;

/** Separates a reply's calls from its text, dropping the markup and the whitespace before each call. */
export class ToolParser {
  private readonly input = new Reader();
  private readonly space = new TrailingSpace();
  private readonly reading = this.read();
  private pieces: Piece[] = [];
  private called = false;

  /** With `openings`, a reply that starts with none of them is all text. */
  constructor(
    private readonly format: ToolFormat,
    private readonly tools: readonly Tool[],
    private readonly openings?: readonly string[],
  ) {}

  push(text: string): Piece[] {
    this.input.push(text);
    return this.advance();
  }

  /** What is left: text that was held back, or the inside of a call that was never finished. */
  flush(): Piece[] {
    this.input.end();
    return this.advance();
  }

  private advance(): Piece[] {
    this.pieces = [];
    this.reading.next();
    return this.pieces.filter((piece) => piece !== "");
  }

  private show(text: string): void {
    this.pieces.push(this.space.push(text));
  }

  private *read(): Reading<void> {
    const { input } = this;
    const { start, end, bare, innerStart } = this.format;
    const starts = innerStart ? [start, innerStart] : [start];
    this.show(yield* input.space());
    if (yield* this.seesAnswer()) yield* input.until([], (text) => this.show(text));
    if (bare && !(yield* input.sees(start)) && (yield* seesJson(input))) yield* this.readCalls();
    while (yield* input.until(starts, (text) => this.show(text))) {
      yield* input.skip(start);
      const parsed = yield* this.readCalls();
      if (end === undefined) continue;
      if (!parsed) {
        const rest = new TrailingSpace();
        const marker = yield* input.until([end, ...starts], (text) => this.show(rest.push(text)));
        if (marker !== end) this.show(rest.take());
      }
      yield* input.skipClosing(end);
    }
    if (!this.called) this.pieces.push(this.space.take());
  }

  private *seesAnswer(): Reading<boolean> {
    return this.openings !== undefined && !(yield* this.input.seesAny(this.openings));
  }

  /** Reads calls in a row. Returns false if it came to one that does not parse. */
  private *readCalls(): Reading<boolean> {
    const { input, format, tools } = this;
    yield* input.space();
    do {
      const { text, result: calls = [] } = yield* input.recorded(format.read(input, tools));
      if (calls.length === 0 || !calls.every((call) => this.isValid(call))) {
        this.show(this.withoutMarkers(text));
        return false;
      }
      this.space.take();
      this.called = true;
      for (const call of calls) this.pieces.push(call);
      yield* input.before(/[^\s;,]/);
    } while (!(yield* input.sees(format.start)) && (yield* seesJson(input)));
    return true;
  }

  /** A `start` or `end` inside a call is part of a value. */
  private withoutMarkers(call: string): string {
    const { markers, shownMarkers = [], start, end } = this.format;
    const hidden = markers.filter((marker) => ![start, end, ...shownMarkers].includes(marker));
    return hidden.reduce((text, marker) => text.replaceAll(marker, ""), call);
  }

  private isValid(call: Call): boolean {
    return this.tools.some((tool) => tool.function.name === call.name) && isObject(jsonValueOf(call.arguments));
  }
}
