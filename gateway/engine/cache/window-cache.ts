import { firstWindowPage, WINDOW_LEAD_TOKENS, type WindowTail, windowPagesFor } from "../../../shared/model/tail.js";
import { pagesFor } from "../../../shared/page-ledger.js";
import type { Job } from "../job.js";
import type { Sequence } from "../sequence.js";
import { Attachments } from "./attachments.js";
import { lastingPagesOf, type TailCache } from "./tail-cache.js";

/** Admission leaves room for this much of each reply, or sequences would preempt each other as they grow. */
const EXPECTED_REPLY_TOKENS = 768;

interface Holding {
  /** Its pages, from the one numbered `first` in its sequence. */
  first: number;
  readonly pages: number[];
  /** The pages before this one came from the cache. */
  resumed: number;
  /** The pages before this one have been offered to the cache. */
  offered: number;
  /** Where its prompt left another's, in pages. */
  branch: number;
}

function expectedTokensOf({ prompt, task }: Job): number {
  return prompt.length + (task.type === "generate" ? Math.min(task.maxTokens, EXPECTED_REPLY_TOKENS) : 0);
}

/** The KV of windowed layers. A sequence holds the window of its last computed token, and pages for those in flight. */
export class WindowCache implements TailCache {
  readonly pool: Attachments;
  private readonly holdings = new Map<Sequence, Holding>();
  /** How many earlier pages the first token of a page attends to. */
  private readonly span: number;

  constructor(
    private readonly window: WindowTail,
    capacity: number,
    private readonly pageTokens: number,
  ) {
    this.span = pagesFor(window.tokens - 1, pageTokens);
    this.pool = new Attachments(capacity, this.span);
  }

  get room(): number {
    let growth = 0;
    for (const [{ job }, { first, pages, resumed }] of this.holdings) {
      const own = first + pages.length - Math.max(first, resumed);
      growth += Math.max(0, Math.min(pagesFor(expectedTokensOf(job), this.pageTokens) - resumed, this.span + 1) - own);
    }
    return this.pool.free - growth;
  }

  costOf(job: Job, tokens: number): number {
    const most = windowPagesFor(this.window, Math.min(tokens, WINDOW_LEAD_TOKENS), this.pageTokens);
    return Math.min(most, pagesFor(Math.max(tokens, expectedTokensOf(job)), this.pageTokens));
  }

  /** A sequence that is starting takes its pages in `settle`, once it is known where it resumes. */
  reserve(sequence: Sequence, tokens: number): boolean {
    const own = this.holdings.get(sequence);
    if (own) return this.extend(own, sequence.computed, tokens);
    if (this.costOf(sequence.job, tokens) > this.room) return false;
    this.holdings.set(sequence, { first: 0, pages: [], resumed: 0, offered: 0, branch: 0 });
    return true;
  }

  resume(sequence: Sequence, prefix: readonly number[]): boolean {
    const own = this.holdingOf(sequence);
    const first = Math.max(0, prefix.length - this.span);
    if (this.endFor(prefix.length * this.pageTokens, sequence.tokens.length) - first > this.pool.free) return false;
    const held = prefix.slice(first).map((owner) => this.pool.hold(owner));
    for (const page of own.pages.splice(0, Infinity, ...held)) this.pool.letGo(page);
    Object.assign(own, { first, resumed: prefix.length, offered: prefix.length });
    return true;
  }

  /** A sequence takes up the reader's window page by page, so it need not wait. */
  waitsFor(): boolean {
    return false;
  }

  noteBranch(sequence: Sequence, pages: number): void {
    this.holdingOf(sequence).branch = pages;
  }

  limit({ computed, dispatched }: Sequence, tokens: number): number {
    return Math.min(tokens, computed + WINDOW_LEAD_TOKENS - dispatched);
  }

  place(sequence: Sequence, position: number, end: number): number[] {
    const { first, pages } = this.holdingOf(sequence);
    return pages.slice(
      firstWindowPage(this.window, position, this.pageTokens) - first,
      pagesFor(end, this.pageTokens) - first,
    );
  }

  settle(sequence: Sequence, sharedPages: number): void {
    const own = this.holdingOf(sequence);
    const computedPages = Math.floor(sequence.computed / this.pageTokens);
    const before = own.offered;
    for (; own.offered < Math.min(sharedPages, computedPages); own.offered++) {
      const page: number | undefined = own.pages[own.offered - own.first];
      if (page !== undefined) this.pool.attach(sequence.pages[own.offered], page);
    }
    const marks = [own.branch, lastingPagesOf(sequence, this.pageTokens)];
    if (marks.some((mark) => before < mark && mark <= own.offered)) this.rate(sequence, own, []);
    // The window is counted from a page's start, so that another sequence can resume from what this one leaves.
    for (; own.first < computedPages - this.span; own.first++) this.pool.letGo(own.pages.splice(0, 1)[0]);
    this.extend(own, sequence.computed, sequence.tokens.length);
  }

  release(sequence: Sequence): void {
    const own = this.holdings.get(sequence);
    if (!own) return;
    this.rate(sequence, own, [own.offered]);
    for (const page of own.pages) this.pool.letGo(page);
    this.holdings.delete(sequence);
  }

  private rate(sequence: Sequence, { offered, branch, resumed }: Holding, ends: readonly number[]): void {
    const likely = [lastingPagesOf(sequence, this.pageTokens), ...ends];
    this.pool.rate(sequence.pages.slice(0, offered), { likely, possible: [branch, resumed] });
  }

  /** The page after the last that a sequence of `tokens` may have in flight. */
  private endFor(computed: number, tokens: number): number {
    return pagesFor(Math.min(tokens, computed + WINDOW_LEAD_TOKENS), this.pageTokens);
  }

  private extend({ first, pages }: Holding, computed: number, tokens: number): boolean {
    const length = this.endFor(computed, tokens) - first;
    if (length - pages.length > this.pool.free) return false;
    while (pages.length < length) pages.push(this.pool.take());
    return true;
  }

  private holdingOf(sequence: Sequence): Holding {
    const own = this.holdings.get(sequence);
    if (!own) throw new Error(`sequence ${sequence.id} has no window`);
    return own;
  }
}
