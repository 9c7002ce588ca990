import { PageLedger } from "../../../shared/page-ledger.js";

interface Use {
  users: number;
  /** The main pool's page that it is cached with. */
  owner?: number;
  /** The page with the least is evicted first. It is 0 until the page is rated. */
  worth: number;
  /** How many sequences have resumed with it. */
  hits: number;
  /** Whether one of any sequence's `Places` has ended at it. Kept here, since later sequences list only their own. */
  endsPlace: boolean;
}

/** A place's worth is multiplied by how many sequences have resumed there, as at a system prompt's end, up to this. */
const MOST_COUNTED_HITS = 4;

/** Where in a sequence later requests may resume, in pages. */
export interface Places {
  /** Where its own next turn will start. */
  readonly likely: readonly number[];
  readonly possible: readonly number[];
}

/**
 * The pages of a second pool, each of which may be cached with one of the main pool's. Eviction is GreedyDual: a page is
 * worth the work that it saves, plus a floor that rises with each eviction. So one that is never used again goes in
 * the end.
 */
export class Attachments {
  private readonly ledger: PageLedger;
  private readonly uses = new Map<number, Use>();
  private readonly byOwner = new Map<number, number>();
  /** Cached pages that no sequence uses. */
  private readonly idle = new Map<number, Use>();
  private floor = 0;

  /** A sequence needs the `span` pages before a place to resume there. */
  constructor(
    readonly capacity: number,
    private readonly span: number,
  ) {
    this.ledger = new PageLedger(capacity);
  }

  get free(): number {
    return this.ledger.free + this.idle.size;
  }

  has(owner: number): boolean {
    return this.byOwner.has(owner);
  }

  /** The longest start of `prefix`, which lists main pages, at which a sequence can resume. */
  resumable(prefix: readonly number[]): number {
    let end = prefix.length;
    for (let index = end - 1; index >= Math.max(0, end - this.span); index--) if (!this.has(prefix[index])) end = index;
    return end;
  }

  /** A page for one user. There must be one free. */
  take(): number {
    if (this.ledger.free === 0) this.evictOne();
    const taken: number[] = [];
    if (!this.ledger.grow(taken, 1)) throw new Error("the pool of windows or states has no page left");
    this.uses.set(taken[0], { users: 1, worth: 0, hits: 0, endsPlace: false });
    return taken[0];
  }

  /** The page that is cached with `owner`, for one more user. */
  hold(owner: number): number {
    const page = this.pageOf(owner);
    const use = this.useOf(page);
    use.users++;
    use.hits++;
    this.idle.delete(page);
    return page;
  }

  /** Caches a page that is in use, unless `owner` already has one. */
  attach(owner: number, page: number): void {
    const use = this.useOf(page);
    if (use.owner !== undefined || this.byOwner.has(owner)) return;
    use.owner = owner;
    this.byOwner.set(owner, page);
  }

  /**
   * Rates all that is cached along a sequence's main pages. A likely place saves all the work up to it. Any other, which
   * includes those of earlier sequences, saves only the work since the one before.
   */
  rate(prefix: readonly number[], { likely, possible }: Places): void {
    const savings = new Array<number>(prefix.length).fill(0);
    for (let end = 1, run = 0, before = 0; end <= prefix.length; end++) {
      run = this.has(prefix[end - 1]) ? run + 1 : 0;
      const span = Math.min(end, this.span);
      if (run < span) continue;
      const last = this.useOf(this.pageOf(prefix[end - 1]));
      const [isLikely, isPossible] = [likely.includes(end), possible.includes(end)];
      last.endsPlace ||= isLikely || isPossible;
      if (!last.endsPlace) continue;
      const hits = isPossible ? last.hits : 0;
      const savedOnce = isLikely ? end : end - before;
      const each = (hits > 1 ? end * Math.min(hits, MOST_COUNTED_HITS) : savedOnce) / span;
      for (let index = end - span; index < end; index++) savings[index] = Math.max(savings[index], each);
      before = end;
    }
    for (const [index, owner] of prefix.entries()) {
      const page = this.byOwner.get(owner);
      if (page !== undefined) this.useOf(page).worth = savings[index] > 0 ? this.floor + savings[index] : 0;
    }
  }

  letGo(page: number): void {
    const use = this.useOf(page);
    if (--use.users > 0) return;
    if (use.owner === undefined) this.discard(page);
    else this.idle.set(page, use);
  }

  forget(owner: number): void {
    const page = this.byOwner.get(owner);
    if (page === undefined) return;
    const use = this.useOf(page);
    this.byOwner.delete(owner);
    use.owner = undefined;
    if (use.users === 0) this.discard(page);
  }

  private evictOne(): void {
    let least: Use | undefined;
    for (const use of this.idle.values()) if (!least || use.worth < least.worth) least = use;
    if (least?.owner === undefined) return;
    this.floor = Math.max(this.floor, least.worth);
    this.forget(least.owner);
  }

  private discard(page: number): void {
    this.idle.delete(page);
    this.uses.delete(page);
    this.ledger.release([page]);
  }

  private pageOf(owner: number): number {
    const page = this.byOwner.get(owner);
    if (page === undefined) throw new Error(`nothing is cached with page ${owner}`);
    return page;
  }

  private useOf(page: number): Use {
    const use = this.uses.get(page);
    if (!use) throw new Error(`page ${page} is not in use`);
    return use;
  }
}
