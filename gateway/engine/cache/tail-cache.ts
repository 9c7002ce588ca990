import type { Job } from "../job.js";
import type { Sequence } from "../sequence.js";
import type { Attachments } from "./attachments.js";

/**
 * The pool of the layers that keep only a sequence's tail. Its pages are cached as attachments to the main pool's, and
 * a sequence can skip a prefix only if both pools have what it needs there. Positions are in tokens.
 */
export interface TailCache {
  readonly pool: Attachments;
  /** What is left for sequences that have yet to start, in the unit of `costOf`. */
  readonly room: number;
  /** The pages or slots that it takes to start a job which has `tokens` so far. */
  costOf(job: Job, tokens: number): number;
  /** Makes sure that the sequence can go on to `tokens` in all. When it cannot, this changes nothing. */
  reserve(sequence: Sequence, tokens: number): boolean;
  /** Lets the sequence skip to the end of `prefix`, which lists main pages, if there is room. A new one always has room. */
  resume(sequence: Sequence, prefix: readonly number[]): boolean;
  /**
   * Whether a waiting sequence should let `reader` compute the start that their prompts share. `cachedTokens` looks up
   * how many tokens the sequence can skip already.
   */
  waitsFor(sequence: Sequence, reader: Sequence, cachedTokens: () => number): boolean;
  /** Another sequence's tokens part from this one's after this many pages, so a third is likely to resume there. */
  noteBranch(sequence: Sequence, pages: number): void;
  /** How many of `tokens` its next chunk should have. */
  limit(sequence: Sequence, tokens: number): number;
  /** The `tail` of the sequence's next chunk. */
  place(sequence: Sequence, position: number, end: number): number[];
  /** Caches what it has computed within its first `sharedPages`, and lets go of what it has passed. */
  settle(sequence: Sequence, sharedPages: number): void;
  release(sequence: Sequence, sharedPages: number): void;
}

/** A chat template may rewrite this many of a prompt's last tokens, such as an opened thought, in the next turn. */
const REWRITTEN_TOKENS = 8;

/** The pages of its prompt that the next turn of a chat is sure to start with. */
export function lastingPagesOf({ job }: Sequence, pageTokens: number): number {
  return Math.max(0, Math.floor((job.prompt.length - REWRITTEN_TOKENS) / pageTokens));
}
