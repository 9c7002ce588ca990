import { runningSlotsOf } from "../../../shared/model/tail.js";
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
  /** Where snapshots are wanted, in pages. The first is near the end of its prompt. */
  readonly marks: number[];
  /** The pages that it skipped. */
  resumed?: number;
  /** The pages before the newest snapshot of its reply, which the next one replaces. */
  latest?: number;
  /** For each waiting sequence that it has been compared with, the tokens that it computes for that one. */
  readonly followers: WeakMap<Sequence, number>;
}

/**
 * The states of recurrent layers, which cannot go back, so a sequence resumes only at a snapshot. One is taken without
 * a copy: the sequence leaves its slot to the cache, and goes on in another.
 */
export class StateCache implements TailCache {
  readonly pool: Attachments;
  private readonly holdings = new Map<Sequence, Holding>();

  constructor(
    capacity: number,
    private readonly pageTokens: number,
  ) {
    this.pool = new Attachments(capacity, 1);
  }

  get room(): number {
    return Math.min(runningSlotsOf(this.pool.capacity) - this.holdings.size, this.unclaimed);
  }

  costOf(): number {
    return 1;
  }

  reserve(sequence: Sequence): boolean {
    if (this.holdings.has(sequence)) return true;
    if (this.room < 1) return false;
    const marks = [lastingPagesOf(sequence, this.pageTokens)];
    this.holdings.set(sequence, { borrowed: false, pending: [], marks, followers: new WeakMap() });
    return true;
  }

  resume(sequence: Sequence, prefix: readonly number[]): boolean {
    const own = this.holdingOf(sequence);
    const slot = this.pool.hold(prefix[prefix.length - 1]);
    this.letGoAll(own);
    Object.assign(own, { slot, borrowed: true, resumed: prefix.length });
    return true;
  }

  /** The first time that it sees the two, it has the reader take a snapshot where they part. */
  waitsFor(sequence: Sequence, reader: Sequence, cachedTokens: () => number): boolean {
    if (reader.computed >= reader.job.prompt.length || reader.scoring || sequence.scoring) return false;
    const { followers, marks } = this.holdingOf(reader);
    if (!followers.has(sequence)) {
      const common = Math.floor(reader.tokens.prompt.tokensInCommon(sequence.tokens.prompt) / this.pageTokens);
      const pages = Math.min(common, marks[0]);
      this.noteBranch(reader, pages);
      const tokens = pages * this.pageTokens;
      const gains = marks.includes(pages) && tokens > 0 && tokens > cachedTokens();
      // A snapshot is cached once the reader has gone on from it.
      followers.set(sequence, gains ? tokens + 1 : 0);
    }
    return reader.computed < (followers.get(sequence) ?? 0);
  }

  noteBranch(sequence: Sequence, pages: number): void {
    const { marks } = this.holdingOf(sequence);
    if (pages - sequence.dispatched / this.pageTokens >= LEAST_BRANCH_PAGES && !marks.includes(pages))
      marks.push(pages);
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
      const inReply = Number.isInteger(pages) && position >= sequence.job.prompt.length;
      // A reply's snapshot never takes the last slot, which may hold what waiting sequences start from.
      const wanted = own.marks.includes(pages) ? this.unclaimed > 0 : inReply && this.unclaimed > 1;
      if (!wanted || sequence.scoring) return [from, from];
      own.pending.push({ slot: from, pages });
    }
    // Steps run in order, so a snapshot need not be held once its reader is sent.
    if (from !== undefined && own.borrowed) this.pool.letGo(from);
    const to = this.pool.take();
    Object.assign(own, { slot: to, borrowed: false });
    return [from ?? to, to];
  }

  settle(sequence: Sequence, sharedPages: number): void {
    const own = this.holdingOf(sequence);
    while (own.pending.length > 0 && own.pending[0].pages * this.pageTokens <= sequence.computed) {
      const [{ slot, pages }] = own.pending.splice(0, 1);
      if (pages <= sharedPages && !this.pool.has(sequence.pages[pages - 1])) {
        this.pool.attach(sequence.pages[pages - 1], slot);
        if (own.marks.includes(pages)) this.rate(sequence, own, pages);
        else this.replaceLatest(sequence, own, pages);
      }
      this.pool.letGo(slot);
    }
  }

  release(sequence: Sequence, sharedPages: number): void {
    const own = this.holdings.get(sequence);
    if (!own) return;
    this.rate(sequence, own, sharedPages);
    this.letGoAll(own);
    this.holdings.delete(sequence);
  }

  /** Each running sequence is sure of one slot, and a snapshot takes only what is beyond those. */
  private get unclaimed(): number {
    let claimed = 0;
    for (const { pending } of this.holdings.values()) claimed += 1 + pending.length;
    return this.pool.capacity - claimed;
  }

  /** A reply's snapshot saves only the reply, while the one before it lasts. */
  private rate(sequence: Sequence, { marks, latest = 0, resumed = 0 }: Holding, pages: number): void {
    this.pool.rate(sequence.pages.slice(0, pages), { likely: [marks[0]], possible: [...marks, latest, resumed] });
  }

  private replaceLatest(sequence: Sequence, own: Holding, pages: number): void {
    if (own.latest) this.pool.forget(sequence.pages[own.latest - 1]);
    own.latest = pages;
  }

  private letGoAll(own: Holding): void {
    for (const { slot } of own.pending.splice(0)) this.pool.letGo(slot);
    if (own.slot !== undefined) this.pool.letGo(own.slot);
  }

  private holdingOf(sequence: Sequence): Holding {
    const own = this.holdings.get(sequence);
    if (!own) throw new Error(`sequence ${sequence.id} has no state`);
    return own;
  }
}
