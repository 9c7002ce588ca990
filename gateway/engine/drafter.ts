const GRAM = 3;
/** A repeat this long is trusted at first. Wasted drafts raise the bar, and good ones lower it again. */
const LEAST_MATCH = 5;
const MOST_MATCH = 32;

/** Guesses a sequence's next tokens from what followed the last time that it ended in the same way. */
export class Drafter {
  /** For each run of three tokens, the position after its latest occurrence. */
  private readonly after = new Map<string, number>();
  private indexed = GRAM;
  private requiredMatch = LEAST_MATCH;
  /** Where the text that is being repeated has got to, relative to the sequence's end. */
  private distance = 0;

  /** `tokens` is the sequence's own array, which only grows. */
  constructor(private readonly tokens: readonly number[]) {}

  /** Up to `count` tokens to follow `drafted`. The longer the repeat so far, the further ahead it will guess. */
  propose(drafted: readonly number[], count: number): number[] {
    const { tokens } = this;
    if (drafted.length === 0) this.distance = this.bestDistance();
    const match = this.matchAt(this.distance);
    if (match < this.requiredMatch) return [];
    const ahead = [...drafted];
    while (ahead.length < Math.min(drafted.length + count, match - 2)) {
      const source = tokens.length + ahead.length - this.distance;
      ahead.push(source < tokens.length ? tokens[source] : ahead[source - tokens.length]);
    }
    return ahead.slice(drafted.length);
  }

  accepted(): void {
    this.requiredMatch = Math.max(LEAST_MATCH, this.requiredMatch - 0.5);
  }

  rejected(): void {
    this.requiredMatch = Math.min(MOST_MATCH, this.requiredMatch + 2);
  }

  private bestDistance(): number {
    const { tokens } = this;
    const gramBefore = (end: number): string => tokens.slice(end - GRAM, end).join();
    for (; this.indexed < tokens.length; this.indexed++) this.after.set(gramBefore(this.indexed), this.indexed);
    const latest = tokens.length - (this.after.get(gramBefore(tokens.length)) ?? tokens.length);
    // A repeat that is going well is kept to, though its last three tokens may have come up again since.
    return this.matchAt(latest) > this.matchAt(this.distance) ? latest : this.distance;
  }

  /** How many of the last tokens equal those `distance` before them. */
  private matchAt(distance: number): number {
    const { tokens } = this;
    let length = 0;
    for (let at = tokens.length - 1; distance > 0 && length < MOST_MATCH && tokens[at] === tokens[at - distance]; at--)
      length++;
    return length;
  }
}
