// The ring's pools as one: what a sequence holds in them, and where it can resume.
import { type Tail, tailPagesFor } from "../../../shared/model/tail.js";
import { pagesFor } from "../../../shared/page-ledger.js";
import type { Job } from "../job.js";
import type { Sequence } from "../sequence.js";
import type { Tokens } from "../tokens.js";
import { PagePool } from "./page-pool.js";
import { StateCache } from "./state-cache.js";
import type { TailCache } from "./tail-cache.js";
import { WindowCache } from "./window-cache.js";

export class Caches {
  readonly main: PagePool;
  private readonly tails: TailCache | undefined;

  constructor(pages: number, pageTokens: number, tail?: Tail) {
    const tailPages = tailPagesFor(tail, pages, pageTokens);
    if (tail?.kind === "state") this.tails = new StateCache(tailPages, pageTokens);
    else if (tail) this.tails = new WindowCache(tail, tailPages, pageTokens);
    this.main = new PagePool(pages, pageTokens, (page) => this.tails?.pool.forget(page));
  }

  /** What the pool of tails has left for sequences that have yet to start, in the unit of `tailCostOf`. */
  get tailRoom(): number {
    return this.tails?.room ?? Infinity;
  }

  tailCostOf(job: Job, tokens: number): number {
    return this.tails?.costOf(job, tokens) ?? 0;
  }

  hasTailFor({ job, tokens }: Sequence): boolean {
    return this.tailCostOf(job, tokens.length) <= this.tailRoom;
  }

  waitsFor(sequence: Sequence, running: readonly Sequence[]): boolean {
    const { tails } = this;
    // A look-up is slow for a long prompt, and this is asked at every step.
    let lookedUp: number | undefined;
    const cachedTokens = (): number => {
      lookedUp ??= this.cachedTokensOf(sequence.tokens);
      return lookedUp;
    };
    return tails !== undefined && running.some((reader) => tails.waitsFor(sequence, reader, cachedTokens));
  }

  /** How many of the first tokens a sequence could skip. */
  cachedTokensOf(tokens: Tokens): number {
    const { main, tails } = this;
    return tails ? main.pageTokens * tails.pool.resumable(main.prefixOf([], tokens)) : main.cachedTokensOf(tokens);
  }

  /**
   * Gives a sequence that is about to start the cached pages that it can skip. `sibling` is running, with the same prompt.
   * If the main pool has a longer prefix than the tails let it skip, returns that prefix's length in pages.
   */
  adopt(sequence: Sequence, sibling?: Sequence): number | undefined {
    const { main, tails } = this;
    const { pages, tokens } = sequence;
    if (!tails) {
      // Copying a sibling's table saves looking its tokens up.
      if (sibling) main.fork(pages, sibling.pages, this.sharedPromptPages(sequence));
      main.adopt(pages, tokens);
      return undefined;
    }
    const prefix = main.prefixOf(pages, tokens);
    main.adopt(pages, tokens, tails.pool.resumable(prefix));
    return prefix.length > pages.length ? prefix.length : undefined;
  }

  /** The prompt's last token is always computed, since its logits are not kept. */
  sharedPromptPages({ job }: Sequence): number {
    return Math.floor((job.prompt.length - 1) / this.main.pageTokens);
  }

  noteBranch(sequence: Sequence, pages: number): void {
    this.tails?.noteBranch(sequence, pages);
  }

  /** Gives the sequence room for `tokens` in all, if that can be had without preempting. Otherwise it changes nothing. */
  reserve(sequence: Sequence, tokens: number): boolean {
    const { main, tails } = this;
    const length = pagesFor(tokens, main.pageTokens);
    if (length - sequence.pages.length > main.free || tails?.reserve(sequence, tokens) === false) return false;
    return main.grow(sequence.pages, length);
  }

  /** Offers the cache what a sequence has computed, and takes from it what others have. Scores are never cached. */
  share(sequence: Sequence): void {
    const { main, tails } = this;
    const { pages, tokens, scoring } = sequence;
    if (!scoring) {
      if (tails) this.skipWithTail(tails, sequence);
      else sequence.skipTo(main.adopt(pages, tokens));
      main.publish(pages, tokens, sequence.computed);
    }
    tails?.settle(sequence, main.sharedPages(pages));
  }

  /** How many of `tokens` the sequence's next chunk should have. */
  limit(sequence: Sequence, tokens: number): number {
    return this.tails?.limit(sequence, tokens) ?? tokens;
  }

  tailFor(sequence: Sequence, position: number, end: number): number[] | undefined {
    return this.tails?.place(sequence, position, end);
  }

  release(sequence: Sequence): void {
    this.tails?.release(sequence, this.main.sharedPages(sequence.pages));
    this.main.release(sequence.pages);
  }

  /** Where no tail is cached, a sequence computes cached pages again in its own, and then swaps those for the cached ones. */
  private skipWithTail(tails: TailCache, sequence: Sequence): void {
    const { main } = this;
    const { pages, tokens } = sequence;
    const prefix = main.prefixOf(pages, tokens);
    const resumable = prefix.length * main.pageTokens > sequence.dispatched ? tails.pool.resumable(prefix) : 0;
    if (resumable * main.pageTokens > sequence.dispatched && tails.resume(sequence, prefix.slice(0, resumable))) {
      sequence.skipTo(resumable * main.pageTokens);
    }
    main.adopt(pages, tokens, Math.floor(sequence.computed / main.pageTokens));
  }
}
