// What regular expressions and GBNF grammars are both read into.

export const MAX_CODE_POINT = 0x10ffff;

/** Code points from the first to the second, both included. */
export type Range = readonly [number, number];

export type Expression =
  | { readonly kind: "set"; readonly ranges: readonly Range[] }
  | { readonly kind: "sequence" | "choice"; readonly items: readonly Expression[] }
  | { readonly kind: "repeat"; readonly item: Expression; readonly min: number; readonly max: number }
  | { readonly kind: "lookahead"; readonly item: Expression; readonly negated: boolean }
  | { readonly kind: "start" | "end" }
  | { readonly kind: "boundary"; readonly negated: boolean }
  /** A named part of a grammar, which may contain itself. */
  | { readonly kind: "rule"; readonly name: string; item: Expression };

export const EMPTY: Expression = { kind: "sequence", items: [] };
export const ANY_CHARACTER: Expression = { kind: "set", ranges: [[0, MAX_CODE_POINT]] };

export function sequence(items: readonly Expression[]): Expression {
  return items.length === 1 ? items[0] : { kind: "sequence", items };
}

export function choice(items: readonly Expression[]): Expression {
  return items.length === 1 ? items[0] : { kind: "choice", items };
}

export function complement(ranges: readonly Range[]): Range[] {
  const gaps: Range[] = [];
  let from = 0;
  for (const [low, high] of ranges.toSorted((a, b) => a[0] - b[0])) {
    if (low > from) gaps.push([from, low - 1]);
    from = Math.max(from, high + 1);
  }
  return from > MAX_CODE_POINT ? gaps : [...gaps, [from, MAX_CODE_POINT]];
}

export function includes(ranges: readonly Range[], codePoint: number): boolean {
  return ranges.some(([low, high]) => low <= codePoint && codePoint <= high);
}

/** `root` and everything inside it, each once. */
export function partsOf(root: Expression): Set<Expression> {
  const parts = new Set([root]);
  for (const part of parts) {
    if ("item" in part) parts.add(part.item);
    if ("items" in part) for (const item of part.items) parts.add(item);
  }
  return parts;
}
