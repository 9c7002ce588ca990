// Decides what goes into each step, and who holds which pages. It is synchronous and does no I/O.
import type { StepSequence } from "../../shared/generated/node_service.js";
import { PageLedger, pagesFor } from "../../shared/page-ledger.js";
import { MAX_LOGIT_ROWS, maxChunkTokens } from "../../shared/step-limits.js";
import { logitRowsIn } from "../../shared/wire/step.js";
import type { Sequence } from "./sequence.js";

const MAX_RUNNING = MAX_LOGIT_ROWS;

export interface Pool {
  readonly pages: number;
  readonly pageTokens: number;
  /** How many steps the ring works on at once. */
  readonly depth: number;
}

export class Scheduler {
  /** Oldest first, as is `running`. */
  private waiting: Sequence[] = [];
  private running: Sequence[] = [];
  private pool: Pool = { pages: 0, pageTokens: 1, depth: 1 };
  private ledger = new PageLedger(0);
  private turn = 0;

  /** `chunkTokens` is the most prompt that one step carries, and so the longest that a prompt delays a stream. */
  constructor(private readonly chunkTokens: number) {}

  get load(): { running: number; waiting: number; usedPages: number; pages: number } {
    const { used, capacity } = this.ledger;
    return { running: this.running.length, waiting: this.waiting.length, usedPages: used, pages: capacity };
  }

  /** Starts the sequence at once if there is room, so that only those which must wait count as waiting. */
  add(sequence: Sequence): void {
    this.enqueue(sequence);
    this.admit();
  }

  /** Its pages can be reused at once: nodes run steps in order, so any step still using them comes first. */
  remove(sequence: Sequence): void {
    this.ledger.release(sequence.pages);
    this.running = this.running.filter((other) => other !== sequence);
    this.waiting = this.waiting.filter((other) => other !== sequence);
  }

  /** A new epoch's pool is empty, so every sequence starts again from its tokens. */
  reset(pool: Pool): void {
    for (const sequence of this.running) this.preempt(sequence);
    this.pool = pool;
    this.ledger = new PageLedger(pool.pages);
  }

  /** Finds a page for a sequence's newest token, if need be from the youngest sequence, which may be itself. */
  grow(sequence: Sequence): void {
    while (this.running.includes(sequence) && !this.reserve(sequence)) this.preemptYoungest();
  }

  /** Empty when there is nothing to send. */
  schedule(): StepSequence[] {
    this.turn++;
    const suspect = [...this.running, ...this.waiting].find((sequence) => sequence.crashes > 0);
    if (suspect) return this.isolate(suspect);
    this.admit();
    // Decoding sequences are spread over the steps in flight, so that every node has work.
    const decoding = this.running.filter((sequence) => sequence.decoding);
    const decodes = decoding
      .filter((sequence) => sequence.undispatched > 0)
      .sort((a, b) => a.lastTurn - b.lastTurn)
      .slice(0, Math.ceil(decoding.length / this.pool.depth))
      .map((sequence) => this.dispatch(sequence, 1));
    const prompts = this.running.filter((sequence) => !sequence.decoding && sequence.undispatched > 0);
    // Turns alternate between the oldest prompt, so that none starves, and the shortest, which is quickly done.
    if (this.turn % 2 === 0) prompts.sort((a, b) => a.undispatched - b.undispatched);
    return [...decodes, ...this.prefill(prompts, MAX_LOGIT_ROWS - decodes.length)];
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
      // A page is left for each running sequence, or admitting one would soon preempt it.
      const needed = pagesFor(next.tokens.length, this.pool.pageTokens) + this.running.length;
      if (this.running.length >= MAX_RUNNING || needed > this.ledger.free) return;
      this.reserve(next);
      this.start(next);
    }
  }

  private prefill(prompts: readonly Sequence[], logitRows: number): StepSequence[] {
    const chunks: StepSequence[] = [];
    let tokens = this.chunkTokens;
    let rows = logitRows;
    for (const sequence of prompts) {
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

  private dispatch(sequence: Sequence, count: number): StepSequence {
    sequence.lastTurn = this.turn;
    return sequence.dispatch(count, this.pool.pageTokens);
  }

  private reserve(sequence: Sequence): boolean {
    return this.ledger.grow(sequence.pages, pagesFor(sequence.tokens.length, this.pool.pageTokens));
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
