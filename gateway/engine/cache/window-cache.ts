import { firstWindowPage, WINDOW_LEAD_TOKENS, type WindowTail, windowPagesFor } from "../../../shared/model/tail.js";
import { pagesFor } from "../../../shared/page-ledger.js";
import type { Sequence } from "../sequence.js";
import { Attachments } from "./attachments.js";
import { lastingPagesOf, type TailCache } from "./tail-cache.js";

interface Holding {
  /** The most pages that it may hold until it reserves again. All claims together never pass the pool's size. */
  claim: number;
  /** Its pages, from the one numbered `first` in its sequence. */
  first: number;
  readonly pages: number[];
  /** The pages before this one have been offered to the cache. */
  offered: number;
  /** Where later requests are likely to resume, in pages. */
  readonly marks: number[];
}

/** The KV of windowed layers. A sequence holds the pages from the window of its last computed token on. */
export class WindowCache implements TailCache {
  private readonly pool: Attachments;
  private readonly holdings = new Map<Sequence, Holding>();
  private claimed = 0;

  constructor(
    private readonly window: WindowTail,
    capacity: number,
    private readonly pageTokens: number,
  ) {
    this.pool = new Attachments(capacity);
  }

  resumable(prefix: readonly number[]): number {
    let end = prefix.length;
    for (let index = end - 1; index >= this.firstSeenAfter(end); index--) {
      if (!this.pool.has(prefix[index])) end = index;
    }
    return end;
  }

  hasRoom(sequence: Sequence): boolean {
    return this.claimed + this.claimFor(sequence, sequence.tokens.length) <= this.pool.capacity;
  }

  reserve(sequence: Sequence, tokens: number): boolean {
    const marks = [lastingPagesOf(sequence, this.pageTokens)];
    const own = this.holdings.get(sequence) ?? { claim: 0, first: 0, pages: [], offered: 0, marks };
    const claim = Math.max(own.pages.length, this.claimFor(sequence, tokens));
    if (this.claimed + claim - own.claim > this.pool.capacity) return false;
    this.claimed += claim - own.claim;
    own.claim = claim;
    this.holdings.set(sequence, own);
    return true;
  }

  resume(sequence: Sequence, prefix: readonly number[]): void {
    const own = this.holdingOf(sequence);
    const first = this.firstSeenAfter(prefix.length);
    const held = prefix.slice(first).map((owner) => this.pool.hold(owner));
    this.letGoBefore(own, Infinity);
    Object.assign(own, { first, offered: prefix.length });
    own.pages.push(...held);
  }

  noteBranch(sequence: Sequence, pages: number): void {
    this.holdingOf(sequence).marks.push(pages);
  }

  limit({ computed, dispatched }: Sequence, tokens: number): number {
    return Math.min(tokens, computed + WINDOW_LEAD_TOKENS - dispatched);
  }

  place(sequence: Sequence, position: number, end: number): number[] {
    const { first, pages } = this.holdingOf(sequence);
    const length = pagesFor(end, this.pageTokens) - first;
    while (pages.length < length) pages.push(this.pool.take());
    return pages.slice(firstWindowPage(this.window, position, this.pageTokens) - first, length);
  }

  settle(sequence: Sequence, sharedPages: number): void {
    const own = this.holdingOf(sequence);
    const computedPages = Math.floor(sequence.computed / this.pageTokens);
    for (; own.offered < Math.min(sharedPages, computedPages); own.offered++) {
      const page: number | undefined = own.pages[own.offered - own.first];
      if (page !== undefined) this.pool.attach(sequence.pages[own.offered], page);
    }
    // From the start of its page, so that what is left when the sequence ends can be resumed from.
    this.letGoBefore(own, this.firstSeenAfter(computedPages));
  }

  release(sequence: Sequence): void {
    const own = this.holdings.get(sequence);
    if (!own) return;
    for (const page of own.pages) this.pool.letGo(page, true);
    this.claimed -= own.claim;
    this.holdings.delete(sequence);
  }

  forget(page: number): void {
    this.pool.forget(page);
  }

  private claimFor({ computed, dispatched }: Sequence, tokens: number): number {
    const end = Math.max(tokens, dispatched);
    const lead = Math.min(WINDOW_LEAD_TOKENS, end - computed);
    return Math.min(pagesFor(end, this.pageTokens), windowPagesFor(this.window, lead, this.pageTokens));
  }

  private firstSeenAfter(pages: number): number {
    return firstWindowPage(this.window, pages * this.pageTokens, this.pageTokens);
  }

  private letGoBefore(own: Holding, end: number): void {
    for (const page of own.pages.splice(0, Math.max(0, end - own.first))) {
      const index = own.first++;
      this.pool.letGo(
        page,
        own.marks.some((mark) => this.firstSeenAfter(mark) <= index && index < mark),
      );
    }
  }

  private holdingOf(sequence: Sequence): Holding {
    const own = this.holdings.get(sequence);
    if (!own) throw new Error(`sequence ${sequence.id} has no window`);
    return own;
  }
}
