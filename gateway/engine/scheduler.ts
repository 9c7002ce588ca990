// Decides what goes into each step, and who holds which pages. It is synchronous and does no I/O.
import type { StepSequence } from "../../shared/generated/node_service.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { MAX_LOGIT_ROWS, maxChunkTokens } from "../../shared/step-limits.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import { PagePool } from "./page-pool.js";
import type { Sequence } from "./sequence.js";

const MAX_RUNNING = MAX_LOGIT_ROWS;
/** Rows in one step of a drafting sequence. */
const DRAFT_WINDOW = 8;
/** With more sequences than this, batching already does what drafts would. */
const MAX_DRAFTING = 2;

/** What the scheduler knows of the ring. */
export interface Capacity {
  readonly pages: number;
  readonly pageTokens: number;
  /** How many steps the ring works on at once. */
  readonly depth: number;
  /** The most prompt that one step carries, and so the longest that a prompt delays a stream at each stage. */
  readonly chunkTokens: number;
}

export const NO_RING: Capacity = { pages: 0, pageTokens: 1, depth: 0, chunkTokens: 0 };

export interface SchedulerOptions {
  readonly drafts: boolean;
  /** How much of the pool may be kept for prefixes that no request is using. */
  readonly maxCachedTokens: number;
}

export interface Load {
  readonly running: number;
  readonly waiting: number;
  readonly pages: number;
  readonly usedPages: number;
  readonly cachedPages: number;
}

export class Scheduler {
  capacity = NO_RING;
  /** Oldest first, as is `running`. */
  private waiting: Sequence[] = [];
  private running: Sequence[] = [];
  private pool = new PagePool(0, 1, 0);
  private turn = 0;

  constructor(private readonly options: SchedulerOptions) {}

  get load(): Load {
    const { capacity, free, cached } = this.pool;
    return {
      running: this.running.length,
      waiting: this.waiting.length,
      pages: capacity,
      usedPages: capacity - free,
      cachedPages: cached,
    };
  }

  /** Starts the sequence at once if there is room, so that only those which must wait count as waiting. */
  add(sequence: Sequence): void {
    this.enqueue(sequence);
    if (this.waiting.length === 1) this.admit();
  }

  /** Its pages can be reused at once: nodes run steps in order, so any step still using them comes first. */
  remove(sequence: Sequence): void {
    this.pool.release(sequence.pages);
    this.running = this.running.filter((other) => other !== sequence);
    this.waiting = this.waiting.filter((other) => other !== sequence);
  }

  /** A new epoch's pool is empty, so every sequence starts again from its tokens. */
  reset(capacity: Capacity): void {
    for (const sequence of this.running) this.preempt(sequence);
    this.capacity = capacity;
    this.pool = new PagePool(capacity.pages, capacity.pageTokens, this.options.maxCachedTokens / capacity.pageTokens);
  }

  /** Offers the cache what a sequence has computed, and takes from it what others have. Scores are never cached. */
  share(sequence: Sequence): void {
    if (!sequence.scoring) sequence.skipTo(this.pool.share(sequence.pages, sequence.tokens, sequence.computed));
  }

  /** Finds a page for a sequence's newest token, if need be from the youngest sequence, which may be itself. */
  grow(sequence: Sequence): void {
    while (this.running.includes(sequence) && !this.reserve(sequence)) this.preemptYoungest();
  }

  /** Empty when there is nothing to send. */
  schedule(): StepSequence[] {
    const suspect = this.running.find(({ crashes }) => crashes > 0) ?? this.waiting.find(({ crashes }) => crashes > 0);
    const step = suspect ? this.isolate(suspect) : this.batch();
    if (step.length > 0) this.turn++;
    return step;
  }

  private batch(): StepSequence[] {
    this.admit();
    const decoding = this.running.filter((sequence) => sequence.decoding).sort((a, b) => a.lastTurn - b.lastTurn);
    const prompts = this.running.filter((sequence) => !sequence.decoding && sequence.undispatched > 0);
    const quiet = prompts.length + this.waiting.length === 0 && decoding.length <= MAX_DRAFTING;
    // Decoding sequences are spread over the steps in flight, so that every node has work.
    const share = Math.ceil(decoding.length / this.capacity.depth);
    const decodes: StepSequence[] = [];
    // A sequence's next real token comes before anyone's further guesses.
    for (const sequence of decoding.toSorted((a, b) => b.undispatched - a.undispatched)) {
      if (decodes.length === share) break;
      const guesses = quiet && this.options.drafts ? this.guess(sequence) : [];
      if (sequence.undispatched + guesses.length > 0)
        decodes.push(this.dispatch(sequence, sequence.undispatched, guesses));
    }
    // Turns alternate between the oldest prompt, so that none starves, and the shortest, which is quickly done.
    if (this.turn % 2 === 1) prompts.sort((a, b) => a.undispatched - b.undispatched);
    return [...decodes, ...this.prefill(prompts, MAX_LOGIT_ROWS - decodes.length)];
  }

  private guess(sequence: Sequence): number[] {
    const { dispatched, undispatched, pages } = sequence;
    const guesses = sequence.guess(Math.min(DRAFT_WINDOW, maxChunkTokens(dispatched)) - undispatched);
    return this.pool.grow(pages, pagesFor(dispatched + undispatched + guesses.length, this.capacity.pageTokens))
      ? guesses
      : [];
  }

  /** A sequence that was in flight during a crash is replayed alone, to tell whether it was the cause. */
  private isolate(suspect: Sequence): StepSequence[] {
    if (!this.running.includes(suspect)) {
      while (!this.reserve(suspect)) this.preemptYoungest();
      this.start(suspect);
    }
    return this.prefill([suspect], MAX_LOGIT_ROWS);
  }

  private admit(): void {
    for (const next of this.waiting) {
      if (this.running.length >= MAX_RUNNING) return;
      if (next.leader?.generated === 0 && this.running.includes(next.leader)) continue;
      // Pages that it shares with running sequences cost nothing.
      if (!next.scoring) this.pool.share(next.pages, next.tokens, 0);
      // A page is left for each running sequence, or admitting one would soon preempt it.
      const needed = pagesFor(next.tokens.length, this.capacity.pageTokens) - next.pages.length + this.running.length;
      if (needed > this.pool.free) {
        this.pool.release(next.pages);
        return;
      }
      this.reserve(next);
      this.start(next);
    }
  }

  private prefill(prompts: readonly Sequence[], logitRows: number): StepSequence[] {
    const chunks: StepSequence[] = [];
    let tokens = this.capacity.chunkTokens;
    let rows = logitRows;
    for (const sequence of prompts) {
      this.share(sequence);
      const most = Math.min(maxChunkTokens(sequence.dispatched), sequence.scoring ? rows : Infinity);
      const count = Math.min(sequence.undispatched, tokens, most);
      if (count === 0 || rows === 0) break;
      const chunk = this.dispatch(sequence, count);
      chunks.push(chunk);
      // Deep in a long context a token costs more, and a chunk that had to shrink for that fills the step.
      tokens = count === most ? 0 : tokens - count;
      rows -= logitRowsIn(chunk);
    }
    return chunks;
  }

  private dispatch(sequence: Sequence, count: number, guesses?: readonly number[]): StepSequence {
    sequence.lastTurn = this.turn;
    return sequence.dispatch(count, this.capacity.pageTokens, guesses);
  }

  private reserve(sequence: Sequence): boolean {
    return this.pool.grow(sequence.pages, pagesFor(sequence.tokens.length, this.capacity.pageTokens));
  }

  private start(sequence: Sequence): void {
    this.waiting = this.waiting.filter((other) => other !== sequence);
    this.running = [...this.running, sequence].sort((a, b) => a.id - b.id);
  }

  private preemptYoungest(): void {
    const youngest = this.running.at(-1);
    if (!youngest) throw new Error("the KV pool is smaller than one context");
    this.preempt(youngest);
  }

  private preempt(sequence: Sequence): void {
    this.remove(sequence);
    sequence.rewind();
    this.enqueue(sequence);
  }

  private enqueue(sequence: Sequence): void {
    this.waiting = [...this.waiting, sequence].sort((a, b) => a.id - b.id);
  }
}
