// The part of a node's pools that direct calls own. Their sequences share nothing, and never go back.
import { DEVICES } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { firstWindowPage, type Tail, tailOf, tailPagesFor, windowPagesFor } from "../../shared/model/tail.js";
import { PageLedger, pagesFor } from "../../shared/page-ledger.js";
import type { RunnerSettings } from "../backends/backend.js";

export interface OwnPages {
  readonly pages: number[];
  /** A state's slot, or the pages that a window takes in rotation. */
  readonly tail: number[];
}

export class DirectPages {
  readonly tail: Tail | undefined;
  private readonly main: PageLedger;
  private readonly tails: PageLedger;
  private readonly pageTokens: number;
  /** The most that one sequence takes in the tails' pool. */
  private readonly mostTailPages: number;

  /** `ringPages` is the size of the ring's own part, which comes first. */
  constructor(settings: RunnerSettings, ringPages: number) {
    const { cache, contextTokens, device, pageTokens, pages, tailPages = pages } = settings;
    const tail = tailOf(cache.model.spec, contextTokens);
    const firstTail = 1 + (ringPages > 0 ? tailPagesFor(tail, ringPages, pageTokens) : 0);
    const { stepTokens } = DEVICES[device.kind].stepLimits;
    this.tail = tail;
    this.pageTokens = pageTokens;
    this.main = new PageLedger(pages - 1 - ringPages, 1 + ringPages);
    this.tails = new PageLedger(tailPages - firstTail, firstTail);
    this.mostTailPages = tail?.kind === "window" ? windowPagesFor(tail, stepTokens, pageTokens) : tail ? 1 : 0;
  }

  /** Gives the sequence pages for `tokens` in all. When too few are free it changes nothing, and throws. */
  grow(own: OwnPages, tokens: number): void {
    const { main, tails, tail, pageTokens } = this;
    const pages = pagesFor(tokens, pageTokens);
    const tailPages = Math.min(pages, this.mostTailPages);
    if (tailPages - own.tail.length > tails.free) {
      throw exhausted(
        tail?.kind === "state" ? `${tails.capacity} sequences` : `${tails.capacity * pageTokens} tokens in windows`,
      );
    }
    if (!main.grow(own.pages, pages)) throw exhausted(`${main.capacity * pageTokens} tokens`);
    tails.grow(own.tail, tailPages);
  }

  /** Where the chunk from `position` up to `end` goes. */
  placeOf(own: OwnPages, position: number, end: number): OwnPages {
    const { tail, pageTokens } = this;
    const pages = own.pages.slice(0, pagesFor(end, pageTokens));
    if (tail?.kind !== "window") return { pages, tail: [...own.tail, ...own.tail] };
    const table = pages.map((_, index) => own.tail[index % this.mostTailPages]);
    return { pages, tail: table.slice(firstWindowPage(tail, position, pageTokens)) };
  }

  release(own: OwnPages): void {
    this.main.release(own.pages);
    this.tails.release(own.tail);
  }
}

function exhausted(limit: string): RingletError {
  return new RingletError("exhausted", `direct calls may hold ${limit} on this node; free them with ResetShard`);
}
