import { PageLedger } from "../../../shared/page-ledger.js";
import type { Tokens } from "../tokens.js";

type TokenList = Pick<Tokens, "length" | "unconfirmed" | "keyOf">;

/** A full page whose contents are known: these tokens, after those of every ancestor. */
interface Entry {
  readonly page: number;
  /** The tokens themselves, so that a hit is never a hash collision. */
  readonly key: string;
  readonly parent: Entry | undefined;
  readonly children: Map<string, Entry>;
  /** Tables whose shared pages end here, and children in use. So sharing a long prefix changes one count. */
  users: number;
}

/** The ring's pages, with a prefix cache over them. A table's shared pages always come before its own. */
export class PagePool {
  private readonly ledger: PageLedger;
  private readonly roots = new Map<string, Entry>();
  private readonly entries = new Map<number, Entry>();
  /** Cached pages that no sequence uses, least recently used first. A child always comes before its parent. */
  private readonly idle = new Set<Entry>();

  constructor(
    readonly capacity: number,
    readonly pageTokens: number,
    private readonly onEvicted?: (page: number) => void,
  ) {
    this.ledger = new PageLedger(capacity);
  }

  get cached(): number {
    return this.idle.size;
  }

  get free(): number {
    return this.ledger.free + this.idle.size;
  }

  /** Extends `table` to `length` pages, evicting as needed. When too few can be had it changes nothing. */
  grow(table: number[], length: number): boolean {
    if (length - table.length > this.free) return false;
    this.evict(length - table.length - this.ledger.free);
    return this.ledger.grow(table, length);
  }

  /** How many of the table's first pages are in the prefix cache. */
  sharedPages(table: readonly number[]): number {
    return table.findLastIndex((page) => this.entries.has(page)) + 1;
  }

  /** How many of the first tokens the cache has. */
  cachedTokensOf(tokens: TokenList): number {
    return this.lookUp(tokens, 0, undefined).length * this.pageTokens;
  }

  /** The cache's pages for the first of `tokens`, of which `table` may already share some. */
  prefixOf(table: readonly number[], tokens: TokenList): number[] {
    const shared = this.sharedPages(table);
    const found = this.lookUp(tokens, shared, this.entries.get(table[shared - 1]));
    return table.slice(0, shared).concat(found.map(({ page }) => page));
  }

  /**
   * Puts into `table` every page that the cache has for `tokens`, up to `most`, in place of the table's own. Returns
   * how many tokens its shared pages now cover.
   */
  adopt(table: number[], tokens: TokenList, most = Infinity): number {
    const shared = this.sharedPages(table);
    const last = this.entries.get(table[shared - 1]);
    const found = this.lookUp(tokens, shared, last, most);
    this.ledger.release(table.slice(shared, shared + found.length));
    for (const [offset, { page }] of found.entries()) table[shared + offset] = page;
    this.moveHold(last, found.at(-1) ?? last);
    return (shared + found.length) * this.pageTokens;
  }

  /** Adds the table's full pages among the first `computed` tokens to the cache. `adopt` must have come just before. */
  publish(table: readonly number[], tokens: TokenList, computed: number): void {
    const shared = this.sharedPages(table);
    const before = this.entries.get(table[shared - 1]);
    const end = Math.min(this.cacheablePages(tokens), Math.floor(computed / this.pageTokens));
    let last = before;
    for (let index = shared; index < end; index++) {
      const entry = { page: table[index], key: this.keyOf(tokens, index), parent: last, children: new Map(), users: 0 };
      (last?.children ?? this.roots).set(entry.key, entry);
      this.entries.set(entry.page, entry);
      last = entry;
    }
    this.moveHold(before, last);
  }

  /** Starts the empty `table` with up to `most` of the shared pages of `source`, without looking up their tokens. */
  fork(table: number[], source: readonly number[], most: number): void {
    const length = Math.min(most, this.sharedPages(source));
    for (let index = 0; index < length; index++) table.push(source[index]);
    this.hold(this.entries.get(table[length - 1]));
  }

  /** Empties `table`. Its shared pages stay cached. */
  release(table: number[]): void {
    this.ledger.release(table.splice(this.sharedPages(table)));
    this.letGo(this.entries.get(table[table.length - 1]));
    table.length = 0;
  }

  /** The last token is left out, since its logits are not kept. */
  private cacheablePages({ length, unconfirmed }: TokenList): number {
    return Math.floor((length - unconfirmed - 1) / this.pageTokens);
  }

  private keyOf(tokens: TokenList, page: number): string {
    return tokens.keyOf(page * this.pageTokens, (page + 1) * this.pageTokens);
  }

  /** The cached pages for `tokens` from page `start` on, which follows `parent`. */
  private lookUp(tokens: TokenList, start: number, parent: Entry | undefined, end = Infinity): Entry[] {
    const found: Entry[] = [];
    for (let index = start; index < Math.min(end, this.cacheablePages(tokens)); index++) {
      const entry = ((found.at(-1) ?? parent)?.children ?? this.roots).get(this.keyOf(tokens, index));
      if (!entry) break;
      found.push(entry);
    }
    return found;
  }

  private moveHold(from: Entry | undefined, to: Entry | undefined): void {
    this.hold(to);
    this.letGo(from);
  }

  private hold(last: Entry | undefined): void {
    for (let entry = last; entry && entry.users++ === 0; entry = entry.parent) this.idle.delete(entry);
  }

  private letGo(last: Entry | undefined): void {
    for (let entry = last; entry && --entry.users === 0; entry = entry.parent) this.idle.add(entry);
  }

  private evict(count: number): void {
    let left = count;
    for (const entry of this.idle) {
      if (left-- <= 0) return;
      this.idle.delete(entry);
      this.entries.delete(entry.page);
      (entry.parent?.children ?? this.roots).delete(entry.key);
      this.ledger.release([entry.page]);
      this.onEvicted?.(entry.page);
    }
  }
}
