import type { Sequence } from "../sequence.js";
import { Attachments } from "./attachments.js";
import { lastingPagesOf, type TailCache } from "./tail-cache.js";

/** A branch that would save fewer pages than this is not worth a slot. */
const LEAST_BRANCH_PAGES = 4;

/** The state after this many pages. */
interface Snapshot {
  readonly slot: number;
  readonly pages: number;
}

interface Holding {
  /** Where its state is. Absent before its first chunk, unless it resumed. */
  slot?: number;
  /** Whether that slot is a snapshot, which it must not write to. */
  borrowed: boolean;
  /** Snapshots whose chunks are in flight. */
  readonly pending: Snapshot[];
  /** Where later requests are likely to resume, in pages. */
  readonly marks: number[];
  /** The main page that the newest snapshot of its reply is cached with. The next one replaces it. */
  latestOwner?: number;
}

/**
 * The states of recurrent layers, which cannot go back, so a sequence resumes only at a snapshot. One is taken without
 * a copy: the sequence leaves its slot to the cache, and goes on in another.
 */
export class StateCache implements TailCache {
  private readonly pool: Attachments;
  private readonly holdings = new Map<Sequence, Holding>();

  constructor(
    capacity: number,
    private readonly pageTokens: number,
  ) {
    this.pool = new Attachments(capacity);
  }

  resumable(prefix: readonly number[]): number {
    return 1 + prefix.findLastIndex((page) => this.pool.has(page));
  }

  hasRoom(): boolean {
    return this.unclaimed > 0;
  }

  reserve(sequence: Sequence): boolean {
    if (this.holdings.has(sequence)) return true;
    if (!this.hasRoom()) return false;
    this.holdings.set(sequence, { borrowed: false, pending: [], marks: [lastingPagesOf(sequence, this.pageTokens)] });
    return true;
  }

  resume(sequence: Sequence, prefix: readonly number[]): void {
    const own = this.holdingOf(sequence);
    const slot = this.pool.hold(prefix[prefix.length - 1]);
    this.letGoAll(own);
    Object.assign(own, { slot, borrowed: true });
  }

  noteBranch(sequence: Sequence, pages: number): void {
    if (pages - sequence.dispatched / this.pageTokens >= LEAST_BRANCH_PAGES) this.holdingOf(sequence).marks.push(pages);
  }

  /** A chunk ends where a snapshot is wanted. */
  limit(sequence: Sequence, tokens: number): number {
    const distances = this.holdingOf(sequence).marks.map((pages) => pages * this.pageTokens - sequence.dispatched);
    return Math.min(tokens, ...(sequence.scoring ? [] : distances.filter((distance) => distance > 0)));
  }

  place(sequence: Sequence, position: number): number[] {
    const own = this.holdingOf(sequence);
    const from = own.slot;
    const pages = position / this.pageTokens;
    if (from !== undefined && !own.borrowed) {
      const wanted = own.marks.includes(pages) || (Number.isInteger(pages) && position >= sequence.job.prompt.length);
      if (!wanted || sequence.scoring || this.unclaimed === 0) return [from, from];
      own.pending.push({ slot: from, pages });
    }
    // Steps run in order, so a snapshot need not be held once its reader is sent. With no other slot, it is overwritten.
    if (from !== undefined && own.borrowed) this.pool.letGo(from, true);
    const to = this.pool.take();
    Object.assign(own, { slot: to, borrowed: false });
    return [from ?? to, to];
  }

  settle(sequence: Sequence, sharedPages: number): void {
    const own = this.holdingOf(sequence);
    while (own.pending.length > 0 && own.pending[0].pages * this.pageTokens <= sequence.computed) {
      const [{ slot, pages }] = own.pending.splice(0, 1);
      const owner = sequence.pages[pages - 1];
      if (pages <= sharedPages && !this.pool.has(owner)) {
        this.pool.attach(owner, slot);
        if (!own.marks.includes(pages)) this.replaceLatest(own, owner);
      }
      this.pool.letGo(slot, true);
    }
  }

  release(sequence: Sequence): void {
    const own = this.holdings.get(sequence);
    if (own) this.letGoAll(own);
    this.holdings.delete(sequence);
  }

  forget(page: number): void {
    this.pool.forget(page);
  }

  /** Each running sequence is sure of one slot, and a snapshot takes only what is beyond those. */
  private get unclaimed(): number {
    let claimed = 0;
    for (const { pending } of this.holdings.values()) claimed += 1 + pending.length;
    return this.pool.capacity - claimed;
  }

  private replaceLatest(own: Holding, owner: number): void {
    if (own.latestOwner !== undefined) this.pool.forget(own.latestOwner);
    own.latestOwner = owner;
  }

  private letGoAll(own: Holding): void {
    for (const { slot } of own.pending.splice(0)) this.pool.letGo(slot, false);
    if (own.slot !== undefined) this.pool.letGo(own.slot, false);
  }

  private holdingOf(sequence: Sequence): Holding {
    const own = this.holdings.get(sequence);
    if (!own) throw new Error(`sequence ${sequence.id} has no state`);
    return own;
  }
}
