/** Follows one stop string through a text, a character at a time (Knuth-Morris-Pratt). */
class Tracker {
  /** How much of the stop string the text now ends with. */
  matched = 0;
  private readonly fallback: number[] = [0];

  constructor(readonly stop: string) {
    for (let i = 1; i < stop.length; i++) this.fallback[i] = this.advance(this.fallback[i - 1], stop[i]);
  }

  feed(character: string): void {
    this.matched = this.advance(this.matched, character);
  }

  private advance(matched: number, character: string): number {
    let length = matched;
    while (length > 0 && this.stop[length] !== character) length = this.fallback[length - 1];
    return this.stop[length] === character ? length + 1 : 0;
  }
}

/**
 * Cuts generated text at the first stop string, releasing text as soon as it cannot be part of one. Hidden tokens
 * make two readings of a reply: what the user sees, and what the model spelled. A stop in either ends it.
 */
export class StopWords {
  stopped = false;
  private readonly seen: Tracker[];
  private readonly spelled: Tracker[];
  /** For each recent character spelled, whether the user sees it. */
  private readonly shown: boolean[] = [];
  private held = "";

  constructor(stops: readonly string[]) {
    const wanted = stops.filter((stop) => stop !== "").map((stop) => stop.toWellFormed());
    this.seen = wanted.map((stop) => new Tracker(stop));
    this.spelled = wanted.map((stop) => new Tracker(stop));
  }

  /** Returns the text that is now safe to show. */
  push(text: string, hidden = false): string {
    if (this.seen.length === 0) return hidden ? "" : text;
    const trackers = hidden ? this.spelled : [...this.seen, ...this.spelled];
    for (let i = 0; i < text.length && !this.stopped; i++) {
      if (!hidden) this.held += text[i];
      this.shown.push(!hidden);
      for (const tracker of trackers) tracker.feed(text[i]);
      this.stopped = trackers.some(({ matched, stop }) => matched === stop.length);
    }
    const counts = ({ matched, stop }: Tracker): boolean => !this.stopped || matched === stop.length;
    const longest = (of: Tracker[]): number => Math.max(0, ...of.filter(counts).map(({ matched }) => matched));
    this.shown.splice(0, this.shown.length - longest(this.spelled));
    const keep = Math.max(longest(this.seen), this.shown.filter(Boolean).length);
    const released = this.held.slice(0, this.held.length - keep);
    this.held = this.stopped ? "" : this.held.slice(released.length);
    return released;
  }

  /** What was held back for a stop string that never came. */
  flush(): string {
    const { held } = this;
    this.held = "";
    return held;
  }
}
