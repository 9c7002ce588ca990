// A sequence's place in the pool of windows or states, as a step gives it.
import { invalid } from "../errors.js";
import { firstWindowPage, type Tail } from "../model/tail.js";
import { pagesFor, ZERO_PAGE } from "../page-ledger.js";

export interface TailPlace {
  /** A whole table, with the zero page where the window has passed. */
  readonly windowPages?: readonly number[];
  readonly state?: { readonly from: number; readonly to: number };
}

export interface TailBounds {
  readonly tail?: Tail;
  /** The ring's pages or slots in that pool are 1 to this. */
  readonly tailPages: number;
  readonly pageTokens: number;
}

function lengthFor({ tail, pageTokens }: TailBounds, position: number, end: number): number {
  if (!tail) return 0;
  return tail.kind === "state" ? 2 : pagesFor(end, pageTokens) - firstWindowPage(tail, position, pageTokens);
}

export function checkTail(list: readonly number[], position: number, end: number, bounds: TailBounds): void {
  const needed = lengthFor(bounds, position, end);
  if (list.length !== needed) throw invalid(`the sequence's tail takes ${needed} pages or slots, not ${list.length}`);
  const stray = list.find((page) => page === ZERO_PAGE || page > bounds.tailPages);
  if (stray !== undefined) throw invalid(`${stray} is outside the tails' pool, 1 to ${bounds.tailPages}`);
}

export function tailPlaceOf(
  tail: Tail | undefined,
  list: readonly number[] | undefined,
  position: number,
  pageTokens: number,
): TailPlace {
  if (!tail || !list) return {};
  if (tail.kind === "state") return { state: { from: list[0], to: list[1] } };
  return {
    windowPages: Array(firstWindowPage(tail, position, pageTokens))
      .fill(ZERO_PAGE)
      .concat(list),
  };
}
