/** Guesses a sequence's next tokens, for the ring to check. */
export interface Drafter {
  /** Up to `count` tokens to follow `drafted`, which are the guesses in flight. */
  propose(drafted: readonly number[], count: number): number[];
  /** What became of the oldest guess in flight. */
  accepted(): void;
  rejected(): void;
}
