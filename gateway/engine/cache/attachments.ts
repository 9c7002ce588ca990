import { PageLedger } from "../../../shared/page-ledger.js";

interface Use {
  users: number;
  /** The main pool's page that it is cached with. */
  owner?: number;
  /** Whether a later request is likely to resume from it. */
  valued: boolean;
}

/** The pages of a second pool, each of which may be cached with one of the main pool's. */
export class Attachments {
  private readonly ledger: PageLedger;
  private readonly uses = new Map<number, Use>();
  private readonly byOwner = new Map<number, number>();
  /** Cached pages that no sequence uses, least recently used first. The spare ones are evicted before the valued. */
  private readonly spare = new Set<number>();
  private readonly valued = new Set<number>();

  constructor(readonly capacity: number) {
    this.ledger = new PageLedger(capacity);
  }

  has(owner: number): boolean {
    return this.byOwner.has(owner);
  }

  /** A page for one user. There must be one free. */
  take(): number {
    if (this.ledger.free === 0) this.detach(this.spare.values().next().value ?? this.valued.values().next().value);
    const taken: number[] = [];
    if (!this.ledger.grow(taken, 1)) throw new Error("the pool of windows or states has no page left");
    this.uses.set(taken[0], { users: 1, valued: false });
    return taken[0];
  }

  /** The page that is cached with `owner`, for one more user. Having been of use makes it valued. */
  hold(owner: number): number {
    const page = this.byOwner.get(owner);
    if (page === undefined) throw new Error(`nothing is cached with page ${owner}`);
    const use = this.useOf(page);
    use.users++;
    use.valued = true;
    this.spare.delete(page);
    this.valued.delete(page);
    return page;
  }

  /** Caches a page that is in use, unless `owner` already has one. */
  attach(owner: number, page: number): void {
    const use = this.useOf(page);
    if (use.owner !== undefined || this.byOwner.has(owner)) return;
    use.owner = owner;
    this.byOwner.set(owner, page);
  }

  letGo(page: number, valued: boolean): void {
    const use = this.useOf(page);
    use.valued ||= valued;
    if (--use.users > 0) return;
    if (use.owner === undefined) this.discard(page);
    else (use.valued ? this.valued : this.spare).add(page);
  }

  forget(owner: number): void {
    this.detach(this.byOwner.get(owner));
  }

  private detach(page: number | undefined): void {
    if (page === undefined) return;
    const use = this.useOf(page);
    if (use.owner !== undefined) this.byOwner.delete(use.owner);
    use.owner = undefined;
    if (use.users === 0) this.discard(page);
  }

  private discard(page: number): void {
    this.spare.delete(page);
    this.valued.delete(page);
    this.uses.delete(page);
    this.ledger.release([page]);
  }

  private useOf(page: number): Use {
    const use = this.uses.get(page);
    if (!use) throw new Error(`page ${page} is not in use`);
    return use;
  }
}
