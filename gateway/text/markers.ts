// Reads markup from text that arrives in pieces, in time linear in the text however it is cut.

/** A parser that yields whenever it needs more text. */
export type Reading<Result> = Generator<void, Result>;

/** How much of the end of `text` could be the beginning of `marker`. */
function partialMarker(text: string, marker: string): number {
  let length = Math.min(text.length, marker.length - 1);
  while (length > 0 && !text.endsWith(marker.slice(0, length))) length--;
  return length;
}

/** Holds whitespace back until more text follows, since whitespace before a marker is not shown. */
export class TrailingSpace {
  private held = "";

  /** What can be shown now. */
  push(text: string): string {
    const body = text.trimEnd();
    const shown = body && this.take() + body;
    this.held += text.slice(body.length);
    return shown;
  }

  take(): string {
    const { held } = this;
    this.held = "";
    return held;
  }
}

export class Reader {
  private unread = "";
  private ended = false;
  private readonly taps: ((text: string) => void)[] = [];

  /** The text that has arrived and is not yet consumed. */
  get ahead(): string {
    return this.unread;
  }

  push(text: string): void {
    this.unread += text;
  }

  /** After this no reading waits. */
  end(): void {
    this.ended = true;
  }

  *sees(marker: string): Reading<boolean> {
    while (!this.ended && this.unread.length < marker.length && marker.startsWith(this.unread)) yield;
    return this.unread.startsWith(marker);
  }

  /** The first of `markers` that comes next. */
  *seesAny(markers: readonly string[]): Reading<string | undefined> {
    for (const marker of markers) if (yield* this.sees(marker)) return marker;
    return undefined;
  }

  *isAtEnd(): Reading<boolean> {
    while (!this.ended && this.unread === "") yield;
    return this.unread === "";
  }

  /** Consumes `marker` if it comes next. */
  *skip(marker: string): Reading<boolean> {
    const seen = yield* this.sees(marker);
    if (seen) this.cut(marker.length);
    return seen;
  }

  /** Consumes the first of `markers` that comes next. */
  *skipAny(markers: readonly string[]): Reading<string | undefined> {
    const marker = yield* this.seesAny(markers);
    return marker && this.cut(marker.length);
  }

  /** As `skip`, but the text may also end partway through `marker`. */
  *skipClosing(marker: string): Reading<void> {
    if (!(yield* this.skip(marker)) && marker.startsWith(this.unread)) this.cut(this.unread.length);
  }

  /** Consumes the text before the first character that `stop` matches. */
  *before(stop: RegExp): Reading<string> {
    let text = "";
    for (;;) {
      const at = this.unread.search(stop);
      text += this.cut(at < 0 ? this.unread.length : at);
      if (at >= 0 || this.ended) return text;
      yield;
    }
  }

  space(): Reading<string> {
    return this.before(/\S/);
  }

  /** Empty at the end of the text. */
  *character(): Reading<string> {
    return (yield* this.isAtEnd()) ? "" : this.cut(1);
  }

  /** Passes text to `sink` as it comes, up to the first of `markers`, which it returns and leaves unread. */
  *until(markers: readonly string[], sink: (text: string) => void): Reading<string | undefined> {
    const pattern = new RegExp(markers.map((marker) => marker.replace(/\W/g, "\\$&")).join("|") || "(?!)");
    for (;;) {
      const found = pattern.exec(this.unread);
      if (found) {
        sink(this.cut(found.index));
        return found[0];
      }
      const held = this.ended ? 0 : Math.max(0, ...markers.map((marker) => partialMarker(this.unread, marker)));
      sink(this.cut(this.unread.length - held));
      if (this.ended) return undefined;
      yield;
    }
  }

  /**
   * Passes a text that has no escapes to `sink`, and consumes its `close` and any whitespace. A `close` is part of the
   * text unless one of `followers` comes next. False if the text is never closed.
   */
  *enclosed(close: string, followers: readonly string[], sink: (text: string) => void): Reading<boolean> {
    while (yield* this.until([close], sink)) {
      this.cut(close.length);
      const gap = yield* this.space();
      if (yield* this.seesAny(followers)) return true;
      sink(close + gap);
    }
    return false;
  }

  /** Runs `reading`, and passes the text that it consumes to `sink` as it goes. */
  *tapped<Result>(reading: Reading<Result>, sink: (text: string) => void): Reading<Result> {
    this.taps.push(sink);
    const result = yield* reading;
    this.taps.pop();
    return result;
  }

  private cut(length: number): string {
    const text = this.unread.slice(0, length);
    this.unread = this.unread.slice(length);
    for (const tap of this.taps) tap(text);
    return text;
  }
}
