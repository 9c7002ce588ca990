// Decides which sequences run and which wait, and who holds which pages. Requests share the ring evenly, however many
// choices or prompts each has.
import { pagesFor } from "../../shared/page-ledger.js";
import { sum } from "../../shared/sum.js";
import { Caches } from "./cache/caches.js";
import type { PagePool } from "./cache/page-pool.js";
import type { Job } from "./job.js";
import type { Request, Sequence } from "./sequence.js";
import { MAX_RUNNING } from "./step-budget.js";
import type { Tokens } from "./tokens.js";

/** The most of the queue that one request counts for. A large one could otherwise fill it, or be too large ever to fit. */
const MAX_QUEUE_SHARE = 1 / 4;
/** Looking a prompt up in the prefix cache takes time, so admitting stops for this step after this many tokens. */
const MAX_LOOKUP_TOKENS = 65_536;

export interface Load {
  readonly running: number;
  readonly waiting: number;
  readonly pages: number;
  readonly usedPages: number;
  readonly cachedPages: number;
}

/** The request with the fewest running comes first, and then the one that has waited longest. */
function byClaim(a: Sequence, b: Sequence): number {
  return a.request.running - b.request.running || a.request.place - b.request.place || a.id - b.id;
}

/** The order in which one model's requests came, which holds whichever replica they are on. */
export class Line {
  private nextPlace = 0;

  /** A request with several jobs queues anew each time that one of them is served. */
  sendToBack(request: Request): void {
    request.place = this.nextPlace++;
  }
}

export class Admission {
  /** Oldest first. */
  readonly running: Sequence[] = [];
  readonly waiting = new Set<Sequence>();
  caches = new Caches(0, 1);

  constructor(readonly line: Line) {}

  private get pool(): PagePool {
    return this.caches.main;
  }

  get load(): Load {
    const { capacity, free, cached } = this.pool;
    return {
      running: this.running.length,
      waiting: this.waiting.size,
      pages: capacity,
      usedPages: capacity - free,
      cachedPages: cached,
    };
  }

  /** Whether `jobs` may come as one more request. Only those that would have to wait count against `maxQueued`. */
  hasRoom(jobs: readonly Job[], maxQueued: number): boolean {
    let slots = MAX_RUNNING - this.running.length;
    // While the ring is down, the next pool's size is not known.
    let pages = this.pool.capacity > 0 ? this.pool.free - this.running.length : Infinity;
    let { tailRoom } = this.caches;
    const starts = (job: Job, generated: number): boolean => {
      const needed = 1 + this.pagesFor(generated + (job.follows ? 1 : job.prompt.length));
      const tailCost = this.caches.tailCostOf(job, generated + job.prompt.length);
      if (slots === 0 || needed > pages || tailCost > tailRoom) return false;
      tailRoom -= tailCost;
      slots--;
      pages -= needed;
      return true;
    };
    const others = new Map<Request, number>();
    for (const { job, generated, request } of this.waiting) {
      if (!starts(job, generated)) others.set(request, 1 + (others.get(request) ?? 0));
    }
    const firstToWait = jobs.findIndex((job) => !starts(job, 0));
    if (firstToWait < 0) return true;
    const mostEach = Math.max(1, Math.floor(MAX_QUEUE_SHARE * maxQueued));
    return sum([...others.values(), jobs.length - firstToWait].map((count) => Math.min(count, mostEach))) <= maxQueued;
  }

  add(sequences: readonly Sequence[]): void {
    for (const sequence of sequences) this.waiting.add(sequence);
  }

  /** Its pages can be reused at once: nodes run steps in order, so any step still using them comes first. */
  remove(sequence: Sequence): void {
    if (this.waiting.delete(sequence)) return;
    this.caches.release(sequence);
    this.running.splice(this.running.indexOf(sequence), 1);
    sequence.request.running--;
  }

  /** A new epoch's pool is empty, so every sequence starts again from its tokens. */
  reset(caches: Caches): void {
    for (const sequence of [...this.running]) this.preempt(sequence);
    this.caches = caches;
  }

  cachedTokensOf(tokens: Tokens): number {
    return this.caches.cachedTokensOf(tokens);
  }

  /** Finds a page for a sequence's newest token, if need be by preempting, which may fall on the sequence itself. */
  grow(sequence: Sequence): void {
    while (!this.waiting.has(sequence) && !this.reserve(sequence)) this.preemptOne();
  }

  /** Gives the sequence pages for `tokens` in all, if they can be had without preempting. */
  reserve(sequence: Sequence, tokens: number = sequence.tokens.length): boolean {
    return this.caches.reserve(sequence, tokens);
  }

  /** Starts the sequence, and preempts as many others as that takes. */
  force(sequence: Sequence): void {
    if (!this.waiting.has(sequence)) return;
    while (this.running.length >= MAX_RUNNING || !this.reserve(sequence)) this.preemptOne();
    this.start(sequence);
  }

  /** Starts waiting sequences while there is room. */
  admit(): void {
    for (let lookedUpTokens = 0; this.waiting.size > 0 && lookedUpTokens < MAX_LOOKUP_TOKENS; ) {
      const candidates = this.candidates();
      if (candidates.length === 0) return;
      const first = candidates.reduce((best, other) => (byClaim(other, best) < 0 ? other : best));
      const started = this.tryStart(first) || this.takeSlotFor(first) || this.makeRoomFor(first);
      const next = started ? first : this.overtake(first, candidates);
      if (!next) return;
      lookedUpTokens += next.computed;
    }
  }

  /** Those that may start now. The others wait to share a prompt that is being prefilled: its pages, or its snapshot. */
  private candidates(): Sequence[] {
    const reading = this.running.filter(
      (sequence) =>
        sequence.scoring || sequence.computed < this.caches.sharedPromptPages(sequence) * this.pool.pageTokens,
    );
    const prompts = new Set(reading.map(({ tokens }) => tokens.prompt));
    return [...this.waiting].filter(
      (sequence) => !prompts.has(sequence.tokens.prompt) && !this.caches.waitsFor(sequence, this.running),
    );
  }

  private tryStart(sequence: Sequence): boolean {
    if (this.isFullFor(sequence)) return false;
    const { pages, tokens, scoring } = sequence;
    // Pages that it shares with running sequences cost nothing.
    const sibling = this.running.find((other) => other.tokens.prompt === tokens.prompt);
    const branch = scoring ? undefined : this.caches.adopt(sequence, sibling);
    // A page is left for each running sequence, or admitting one would soon preempt it.
    if (this.pagesFor(tokens.length) - pages.length + this.running.length > this.pool.free) {
      this.pool.release(pages);
      return false;
    }
    this.reserve(sequence);
    this.start(sequence);
    if (branch) this.caches.noteBranch(sequence, branch);
    return true;
  }

  /** When every slot is in use, a request takes one from another that has at least two more. */
  private takeSlotFor(sequence: Sequence): boolean {
    if (!this.isFullFor(sequence)) return false;
    while (this.isFullFor(sequence) && this.mostRunning() >= sequence.request.running + 2) this.preemptOne();
    return this.tryStart(sequence);
  }

  /** Whether it has to wait, however many pages the main pool has free. */
  private isFullFor(sequence: Sequence): boolean {
    return this.running.length >= MAX_RUNNING || !this.caches.hasTailFor(sequence);
  }

  /** A request with nothing running takes pages from those that run several sequences, if that is enough. */
  private makeRoomFor(sequence: Sequence): boolean {
    const oneEach = this.running.filter(
      ({ request }, index) => this.running.findIndex((other) => other.request === request) === index,
    );
    if (sequence.request.running > 0 || !this.caches.hasTailFor(sequence) || !this.fitsBeside(sequence, oneEach))
      return false;
    while (this.pagesFor(sequence.tokens.length) + this.running.length > this.pool.free) this.preemptOne();
    return this.tryStart(sequence);
  }

  /**
   * Starts a request that fits ahead of `blocked`, which does not. That stops once `blocked` would fit beside those
   * that came before it, so it cannot starve.
   */
  private overtake(blocked: Sequence, candidates: readonly Sequence[]): Sequence | undefined {
    const earlier = this.running.filter(({ place }) => place < blocked.request.place);
    if (this.fitsBeside(blocked, earlier)) return undefined;
    const sparePages = this.pool.free - this.running.length;
    const next = candidates.find(
      ({ request, tokens }) => request.running === 0 && this.pagesFor(tokens.length) <= sparePages,
    );
    return next && this.tryStart(next) ? next : undefined;
  }

  /** Whether it would surely have room if only `others` were running. */
  private fitsBeside(sequence: Sequence, others: readonly Sequence[]): boolean {
    const takenPages = sum(others.map(({ pages }) => pages.length + 1));
    return others.length < MAX_RUNNING && takenPages + this.pagesFor(sequence.tokens.length) <= this.pool.capacity;
  }

  private start(sequence: Sequence): void {
    const { request } = sequence;
    this.waiting.delete(sequence);
    this.running.splice(this.running.findLastIndex(({ id }) => id < sequence.id) + 1, 0, sequence);
    request.running++;
    sequence.place = request.place;
    if (request.jobs > 1) this.line.sendToBack(request);
    this.caches.share(sequence);
  }

  /** The youngest sequence of the request that runs the most gives up its pages, and is recomputed later. */
  private preemptOne(): void {
    const most = this.mostRunning();
    const victim = this.running.findLast(({ request }) => request.running === most);
    if (!victim) throw new Error("the KV pool is smaller than one context");
    this.preempt(victim);
  }

  private mostRunning(): number {
    return Math.max(...this.running.map(({ request }) => request.running));
  }

  private preempt(sequence: Sequence): void {
    this.remove(sequence);
    sequence.rewind();
    this.waiting.add(sequence);
  }

  private pagesFor(tokens: number): number {
    return pagesFor(tokens, this.pool.pageTokens);
  }
}
