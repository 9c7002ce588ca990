import type { Tokens } from "../tokens.js";
import type { Drafter } from "./drafter.js";

const GRAM = 3;
/** A repeat this long is trusted at first. Wasted drafts raise the bar, and good ones lower it again. */
const LEAST_MATCH = 5;
const MOST_MATCH = 32;

/** Guesses a sequence's next tokens from what followed the last time that it ended in the same way. */
export class RepeatDrafter implements Drafter {
  private requiredMatch = LEAST_MATCH;
  /** Where the text that is being repeated has got to, relative to the sequence's end. */
  private distance = 0;
  /** The sequence's length at the last search. Its tokens only grow, so there is one search for each length. */
  private searchedLength = 0;

  constructor(private readonly tokens: Tokens) {}

  /** The longer the repeat so far, the further ahead it will guess. */
  propose(drafted: readonly number[], count: number): number[] {
    const { tokens } = this;
    if (drafted.length === 0 && this.searchedLength !== tokens.length) {
      this.distance = this.bestDistance();
      this.searchedLength = tokens.length;
    }
    const match = this.matchAt(this.distance);
    if (match < this.requiredMatch) return [];
    const ahead = [...drafted];
    while (ahead.length < Math.min(drafted.length + count, match - 2)) {
      const source = tokens.length + ahead.length - this.distance;
      ahead.push(source < tokens.length ? tokens.get(source) : ahead[source - tokens.length]);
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
    const latest = this.latestRepeat();
    // A repeat that is going well is followed further, even if its last three tokens have occurred again since.
    return this.matchAt(latest) > this.matchAt(this.distance) ? latest : this.distance;
  }

  /** How far back the last three tokens last occurred, or 0. A scan needs no index, and is quick beside a step. */
  private latestRepeat(): number {
    const { tokens } = this;
    const last = tokens.get(tokens.length - 1);
    for (let at = tokens.length - 2; at >= GRAM - 1; at--) {
      if (tokens.get(at) === last && this.matchAt(tokens.length - 1 - at) >= GRAM) return tokens.length - 1 - at;
    }
    return 0;
  }

  /** How many of the last tokens equal those `distance` before them. */
  private matchAt(distance: number): number {
    if (distance === 0) return 0;
    const { tokens } = this;
    const last = tokens.length - 1;
    const most = Math.min(MOST_MATCH, tokens.length - distance);
    let length = 0;
    while (length < most && tokens.get(last - length) === tokens.get(last - length - distance)) length++;
    return length;
  }
}
