import { isObject } from "../../../shared/is-object.js";
import { type Call, type Tool, toolNamed } from "../chat.js";
import { Reader, type Reading, TrailingSpace } from "../markers.js";
import { type CallEvent, CallStream, type CallWatcher, wholeCall } from "./call-stream.js";
import type { ToolFormat } from "./format.js";
import { jsonValueOf, seesJson } from "./json-calls.js";

export type Piece = string | CallEvent;

export interface ToolParserOptions {
  /** A reply that starts with none of these is all text. */
  readonly openings?: readonly string[];
  /** Otherwise a call is held until it is whole, and one that does not parse comes out as text. */
  readonly streams?: boolean;
  readonly watcher?: CallWatcher;
}

/** Separates a reply's calls from its text, dropping the markup and the whitespace before each call. */
export class ToolParser {
  private readonly input = new Reader();
  private readonly space = new TrailingSpace();
  private readonly reading = this.read();
  private readonly stream: CallStream;
  private pieces: Piece[] = [];
  private called = false;

  constructor(
    private readonly format: ToolFormat,
    private readonly tools: readonly Tool[],
    private readonly options: ToolParserOptions = {},
  ) {
    const { streams, watcher } = options;
    this.stream = new CallStream(this.input, tools, streams ? (event) => this.emit(event) : undefined, watcher);
  }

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

  private emit(event: CallEvent): void {
    this.space.take();
    this.called = true;
    const last = this.pieces.at(-1);
    if (event.type === "call_delta" && typeof last === "object" && last.type === "call_delta")
      this.pieces[this.pieces.length - 1] = { ...last, text: last.text + event.text };
    else this.pieces.push(event);
  }

  private *read(): Reading<void> {
    const { input } = this;
    const { start, end, innerStart } = this.format;
    const starts = innerStart ? [start, innerStart] : [start];
    this.show(yield* input.space());
    if (yield* this.seesAnswer()) yield* input.until([], (text) => this.show(text));
    if (yield* this.seesBareCall()) {
      if ((yield* this.readCalls()) && end !== undefined) yield* input.skipClosing(end);
    }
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
    const { openings } = this.options;
    return openings !== undefined && !(yield* this.input.seesAny(openings));
  }

  private *seesBareCall(): Reading<boolean> {
    const { input, tools } = this;
    const { start, bare, bareStart } = this.format;
    if (bareStart)
      return (yield* input.seesAny(tools.map((tool) => `${bareStart}${tool.function.name}{`))) !== undefined;
    return bare === true && !(yield* input.sees(start)) && (yield* seesJson(input));
  }

  /** Reads calls in a row. Returns false if it came to one that does not parse. */
  private *readCalls(): Reading<boolean> {
    const { input, format, tools, stream } = this;
    yield* input.space();
    do {
      const calls = (yield* input.tapped(format.read(input, stream, tools), (text) => stream.note(text))) ?? [];
      const { streamed, text } = stream.takeReading();
      if (calls.length === 0 || !calls.every((call) => this.isValid(call))) {
        this.show(this.withoutMarkers(text));
        return false;
      }
      const isStreamed = (call: Call): boolean =>
        streamed.some(({ name, arguments: json }) => name === call.name && json === call.arguments);
      for (const call of calls) if (!isStreamed(call)) for (const event of wholeCall(call)) this.emit(event);
      yield* input.before(/[^\s;,]/);
    } while (!(yield* input.sees(format.start)) && (yield* seesJson(input)));
    return true;
  }

  /** A `start` or `end` inside a call is part of a value. */
  private withoutMarkers(call: string): string {
    const { markers, shownMarkers = [], start, end, asText } = this.format;
    const hidden = markers.filter((marker) => ![start, end, ...shownMarkers].includes(marker));
    return hidden.reduce((text, marker) => text.replaceAll(marker, ""), asText?.(call) ?? call);
  }

  private isValid(call: Call): boolean {
    return toolNamed(this.tools, call.name) !== undefined && isObject(jsonValueOf(call.arguments));
  }
}
