import { PageLedger } from "../../../shared/page-ledger.js";
import type { Tokens } from "../tokens.js";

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
    private readonly maxIdlePages: number,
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

  /**
   * Brings a table and the cache into agreement: the table takes every page that the cache has for `tokens`, and the
   * cache every full page among the first `computed` tokens. The last token is left out, since its logits are not
   * kept. Returns how many tokens the table's shared pages now cover.
   */
  share(table: number[], tokens: Pick<Tokens, "length" | "slice">, computed: number): number {
    const { pageTokens } = this;
    let index = this.sharedPages(table);
    const lastBefore = this.entries.get(table[index - 1]);
    let last = lastBefore;
    for (; (index + 1) * pageTokens < tokens.length; index++) {
      const key = tokens.slice(index * pageTokens, (index + 1) * pageTokens).join();
      const siblings = last?.children ?? this.roots;
      let entry = siblings.get(key);
      if (entry) {
        if (index < table.length) this.ledger.release([table[index]]);
        table[index] = entry.page;
      } else if ((index + 1) * pageTokens > computed) break;
      else {
        entry = { page: table[index], key, parent: last, children: new Map(), users: 0 };
        siblings.set(key, entry);
        this.entries.set(entry.page, entry);
      }
      last = entry;
    }
    this.hold(last);
    this.letGo(lastBefore);
    return index * pageTokens;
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
    this.evict(this.idle.size - this.maxIdlePages);
  }

  private sharedPages(table: readonly number[]): number {
    return table.findLastIndex((page) => this.entries.has(page)) + 1;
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
    }
  }
}
