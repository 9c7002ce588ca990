// Turns the gateway's running total of tokens into a rate for each interval between polls.
import type { TopologyView } from "../../../shared/topology-view.js";
import { type Condition, isDown } from "./snapshot.js";

export const WINDOW_MS = 60_000;
/** A shorter interval holds too few tokens to give a rate. */
const MIN_SPAN_MS = 500;
/** A longer one, as when the tab was hidden, is left as a gap. */
const MAX_SPAN_MS = 7000;

/** Times are on the page's clock. */
export interface Span {
  readonly fromMs: number;
  readonly toMs: number;
  /** Undefined when it could not be measured. */
  readonly rate?: number;
  /** The chosen model could not serve, or the gateway did not answer. */
  readonly outage: boolean;
}

export class Rates {
  spans: readonly Span[] = [];
  private last: { readonly atMs: number; readonly view?: TopologyView } | undefined;

  record(view: TopologyView, chosen: Condition, nowMs: number): void {
    const before = this.last?.view;
    const down = isDown(chosen) && !chosen.isStarting;
    if (!before || view.uptime_ms < before.uptime_ms) this.add(nowMs, view, undefined, true);
    else if (view.uptime_ms - before.uptime_ms >= MIN_SPAN_MS) {
      const tokens = Math.max(0, view.totals.generated_tokens - before.totals.generated_tokens);
      // A recovery can begin and end between two polls.
      const recovered = view.totals.recoveries > before.totals.recoveries;
      this.add(nowMs, view, (1000 * tokens) / (view.uptime_ms - before.uptime_ms), down || recovered);
    }
  }

  recordOutage(nowMs: number): void {
    this.add(nowMs, undefined, undefined, true);
  }

  private add(toMs: number, view: TopologyView | undefined, rate: number | undefined, outage: boolean): void {
    const fromMs = this.last?.atMs ?? -Infinity;
    const added = toMs - fromMs <= MAX_SPAN_MS ? [{ fromMs, toMs, rate, outage }] : [];
    this.spans = [...this.spans.filter((span) => span.toMs > toMs - WINDOW_MS), ...added];
    this.last = { atMs: toMs, view };
  }
}
