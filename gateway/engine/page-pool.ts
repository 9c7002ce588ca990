import { PageLedger } from "../../shared/page-ledger.js";

/** A full page whose contents are known: these tokens, after those of every ancestor. */
interface Entry {
  readonly page: number;
  /** The tokens themselves, so that a hit is never a hash collision. */
  readonly key: string;
  readonly siblings: Map<string, Entry>;
  readonly children: Map<string, Entry>;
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
    private readonly pageTokens: number,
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
  share(table: number[], tokens: readonly number[], computed: number): number {
    const { pageTokens } = this;
    let index = table.findLastIndex((page) => this.entries.has(page)) + 1;
    let siblings = this.entries.get(table[index - 1])?.children ?? this.roots;
    for (; (index + 1) * pageTokens < tokens.length; index++) {
      const key = tokens.slice(index * pageTokens, (index + 1) * pageTokens).join();
      let entry = siblings.get(key);
      if (entry) this.ledger.release(table.splice(index, 1, entry.page));
      else if ((index + 1) * pageTokens > computed) break;
      else {
        entry = { page: table[index], key, siblings, children: new Map(), users: 0 };
        siblings.set(key, entry);
        this.entries.set(entry.page, entry);
      }
      entry.users++;
      this.idle.delete(entry);
      siblings = entry.children;
    }
    return index * pageTokens;
  }

  /** Empties `table`. Its shared pages stay cached. */
  release(table: number[]): void {
    for (const page of table.splice(0).reverse()) {
      const entry = this.entries.get(page);
      if (!entry) this.ledger.release([page]);
      else if (--entry.users === 0) this.idle.add(entry);
    }
    this.evict(this.idle.size - this.maxIdlePages);
  }

  private evict(count: number): void {
    let left = count;
    for (const entry of this.idle) {
      if (left-- <= 0) return;
      this.idle.delete(entry);
      this.entries.delete(entry.page);
      entry.siblings.delete(entry.key);
      this.ledger.release([entry.page]);
    }
  }
}
