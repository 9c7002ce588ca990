// Some layers need only the tail of a sequence: the KV of their window, or a recurrent state. Those have a second pool.
import { pagesFor } from "../page-ledger.js";
import { DIRECT_CALL_TOKENS } from "../step-limits.js";
import { attentionsIn } from "./parts/block.js";
import type { ModelSpec } from "./spec.js";

export interface WindowTail {
  readonly kind: "window";
  readonly tokens: number;
  /** The size of its pool, over that of the main one. */
  readonly share: number;
}

/** A state's pool is counted in slots, each of which holds one sequence's state for every recurrent layer. */
export interface StateTail {
  readonly kind: "state";
  /** There is one slot more for this many tokens in the main pool. */
  readonly slotTokens: number;
}

export type Tail = WindowTail | StateTail;

/** The most of one sequence's tokens that are in flight, and so hold pages beyond its window. */
export const WINDOW_LEAD_TOKENS = 1024;
/** For short sequences, and for the windows that cached prefixes end in. */
const SPARE_WINDOW_SHARE = 0.1;

export const LEAST_STATE_SLOTS = 4;
const MOST_SLOT_TOKENS = 4096;
export const DIRECT_STATE_SLOTS = 1;

export function isRecurrent({ blocks }: ModelSpec): boolean {
  return blocks.some(({ mixer }) => mixer.kind === "delta");
}

/** Undefined when all layers use the main pool, as those do whose window is most of the context. */
export function tailOf(spec: ModelSpec, contextTokens: number): Tail | undefined {
  if (isRecurrent(spec)) return { kind: "state", slotTokens: Math.min(MOST_SLOT_TOKENS, contextTokens / 2) };
  const tokens = Math.max(0, ...attentionsIn(spec.blocks).map(({ window = 0 }) => window));
  const share = (tokens + WINDOW_LEAD_TOKENS) / contextTokens + SPARE_WINDOW_SHARE;
  return tokens > 0 && share < 1 ? { kind: "window", tokens, share } : undefined;
}

/** The most pages that a window and `leadTokens` after it lie in, wherever they start. */
export function windowPagesFor({ tokens }: WindowTail, leadTokens: number, pageTokens: number): number {
  return pagesFor(tokens + leadTokens, pageTokens) + 2;
}

/** The pages or slots that go with a main pool of `pages`. */
export function tailPagesFor(tail: Tail | undefined, pages: number, pageTokens: number): number {
  if (!tail) return 0;
  if (tail.kind === "state") return LEAST_STATE_SLOTS + Math.floor((pages * pageTokens) / tail.slotTokens);
  return Math.max(Math.ceil(pages * tail.share), windowPagesFor(tail, WINDOW_LEAD_TOKENS, pageTokens));
}

/** How many sequences may run on a pool of states. The other slots are for snapshots. */
export function runningSlotsOf(slots: number): number {
  return Math.floor(slots / 2);
}

/** The pages or slots that a node in a ring adds for direct calls. */
export function directTailPagesFor(tail: Tail | undefined, pageTokens: number): number {
  if (!tail) return 0;
  return tail.kind === "state" ? DIRECT_STATE_SLOTS : pagesFor(DIRECT_CALL_TOKENS, pageTokens);
}

/** Which of a sequence's pages is the first that the token at `position` sees. */
export function firstWindowPage({ tokens }: WindowTail, position: number, pageTokens: number): number {
  return Math.floor(Math.max(0, position + 1 - tokens) / pageTokens);
}
