export const MAX_STOPS = 64;
export const MAX_STOP_CHARACTERS = 1024;

/** A stop string, prepared for Knuth-Morris-Pratt matching. All of a request's replies share it. */
export class Stop {
  private readonly fallback: number[] = [0];

  constructor(readonly text: string) {
    for (let i = 1; i < text.length; i++) this.fallback[i] = this.advance(this.fallback[i - 1], text[i]);
  }

  /** How much of the stop a text ends with, given how much it did before `character`. */
  advance(matched: number, character: string): number {
    let length = matched;
    while (length > 0 && this.text[length] !== character) length = this.fallback[length - 1];
    return this.text[length] === character ? length + 1 : 0;
  }
}

export function compileStops(stops: readonly string[]): Stop[] {
  return stops.filter((stop) => stop !== "").map((stop) => new Stop(stop.toWellFormed()));
}

/** How far one reading of a reply has got through one stop string. */
interface Tracker {
  readonly stop: Stop;
  matched: number;
}

/**
 * Cuts generated text at the first stop string, releasing text as soon as it cannot be part of one. Hidden tokens
 * make two readings of a reply: what the user sees, and what the model spelled. A stop in either ends it.
 */
export class StopWords {
  /** The stop string that has ended the reply. */
  found: string | undefined;
  private readonly seen: Tracker[];
  private readonly spelled: Tracker[];
  /** For each recent character spelled, whether the user sees it. */
  private readonly shown: boolean[] = [];
  private held = "";

  constructor(stops: readonly Stop[]) {
    this.seen = stops.map((stop) => ({ stop, matched: 0 }));
    this.spelled = stops.map((stop) => ({ stop, matched: 0 }));
  }

  get stopped(): boolean {
    return this.found !== undefined;
  }

  /** Returns the text that is now safe to show. */
  push(text: string, hidden = false): string {
    if (this.seen.length === 0) return hidden ? "" : text;
    const trackers = hidden ? this.spelled : [...this.seen, ...this.spelled];
    for (let i = 0; i < text.length && !this.stopped; i++) {
      if (!hidden) this.held += text[i];
      this.shown.push(!hidden);
      for (const tracker of trackers) tracker.matched = tracker.stop.advance(tracker.matched, text[i]);
      this.found = trackers.find(({ matched, stop }) => matched === stop.text.length)?.stop.text;
    }
    const counts = ({ matched, stop }: Tracker): boolean => !this.stopped || matched === stop.text.length;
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
