import type { Sequence } from "../sequence.js";

/**
 * The pool of the layers that keep only a sequence's tail. Its pages are cached as attachments to the main pool's, and
 * a sequence can skip a prefix only if both pools have what it needs there. Positions are in tokens.
 */
export interface TailCache {
  /** The longest start of a cached prefix, given by its main pages, at which a sequence could resume. In pages. */
  resumable(prefix: readonly number[]): number;
  hasRoom(sequence: Sequence): boolean;
  /** Makes sure that the sequence can go on to `tokens` in all. When it cannot, this changes nothing. */
  reserve(sequence: Sequence, tokens: number): boolean;
  /** The sequence is about to skip to the end of `prefix`. */
  resume(sequence: Sequence, prefix: readonly number[]): void;
  /** Another sequence's tokens part from this one's after this many pages, so a third is likely to resume there. */
  noteBranch(sequence: Sequence, pages: number): void;
  /** How many of `tokens` its next chunk should have. */
  limit(sequence: Sequence, tokens: number): number;
  /** The `tail` of the sequence's next chunk. */
  place(sequence: Sequence, position: number, end: number): number[];
  /** Caches what it has computed within its first `sharedPages`, and lets go of what it has passed. */
  settle(sequence: Sequence, sharedPages: number): void;
  release(sequence: Sequence): void;
  /** The main pool has evicted this page. */
  forget(page: number): void;
}

/** A chat template may rewrite this many of a prompt's last tokens, such as an opened thought, in the next turn. */
const REWRITTEN_TOKENS = 8;

/** The pages of its prompt that the next turn of a chat is sure to start with. */
export function lastingPagesOf({ job }: Sequence, pageTokens: number): number {
  return Math.max(0, Math.floor((job.prompt.length - REWRITTEN_TOKENS) / pageTokens));
}
