/** Never handed out and never written, so it reads as zeros. It pads page tables. */
export const ZERO_PAGE = 0;

export function pagesFor(tokens: number, pageTokens: number): number {
  return Math.ceil(tokens / pageTokens);
}

/** The page table of a sequence that has a pool to itself. */
export function firstPages(tokens: number, pageTokens: number): number[] {
  return Array.from({ length: pagesFor(tokens, pageTokens) }, (_, index) => ZERO_PAGE + 1 + index);
}

/** Who may use which page of a KV pool. */
export class PageLedger {
  private readonly held = new Set<number>();
  /** Reused before fresh pages, because a node's pool takes memory only where it has been written. */
  private readonly returned: number[] = [];
  private nextFresh: number;

  /** Hands out the pages `first` to `first + capacity - 1`. */
  constructor(
    readonly capacity: number,
    first: number = ZERO_PAGE + 1,
  ) {
    this.nextFresh = first;
  }

  get used(): number {
    return this.held.size;
  }

  get free(): number {
    return this.capacity - this.held.size;
  }

  /** Extends `table` to `length` pages. When too few are free it changes nothing and returns false. */
  grow(table: number[], length: number): boolean {
    if (length - table.length > this.free) return false;
    while (table.length < length) {
      const page = this.returned.pop() ?? this.nextFresh++;
      this.held.add(page);
      table.push(page);
    }
    return true;
  }

  /** Takes back every page of `table`, leaving it empty. */
  release(table: number[]): void {
    for (const page of table.splice(0).reverse()) {
      if (!this.held.delete(page)) throw new Error(`page ${page} was released but not held`);
      this.returned.push(page);
    }
  }
}
