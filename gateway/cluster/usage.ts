// How much one model is wanted, which decides who gets memory and who gives it up.
import type { Clock } from "../clock.js";

/** A model that was swapped in keeps taking requests for this long, or for as long as it took to load. */
const MIN_TURN_MS = 5000;

export class Usage {
  /** Whether any of its requests has started and not ended. */
  running = false;
  /** Those that have started and not ended. */
  trainingSteps = 0;
  /** It starts no more requests, so that it becomes idle and can give memory to a model that has waited. */
  yielding = false;
  /** Since when it has been wanted without a break, or since it was last swapped out. */
  wantedSinceMs = Infinity;
  lastUsedMs = -Infinity;
  everServed = false;
  /** Until then it is not asked to yield. */
  turnEndsMs = Infinity;
  /** A model that was loaded for a request keeps its memory until then, even if idle, so that models do not thrash. */
  staysUntilMs = -Infinity;
  /** Set by a client: the model leaves memory then, unless it is wanted again. */
  keptUntilMs = Infinity;
  private claims = 0;
  private blockedSinceMs: number | undefined;
  private loadingSinceMs = 0;

  constructor(private readonly clock: Clock) {}

  get isWanted(): boolean {
    return this.claims > 0;
  }

  addClaim(): void {
    this.keptUntilMs = Infinity;
    if (this.claims++ === 0) this.wantedSinceMs = this.clock.nowMs();
  }

  removeClaim(): void {
    this.lastUsedMs = this.clock.nowMs();
    if (--this.claims > 0) return;
    this.wantedSinceMs = Infinity;
    this.blockedSinceMs = undefined;
  }

  /** It is waiting for other models' memory. Returns since when it has been. */
  noteBlocked(): number {
    this.blockedSinceMs ??= this.clock.nowMs();
    return this.blockedSinceMs;
  }

  noteLoading(): void {
    this.blockedSinceMs = undefined;
    this.loadingSinceMs = this.clock.nowMs();
    if (this.isWanted && this.turnEndsMs === Infinity) this.staysUntilMs = Infinity;
  }

  /** A later plan does not lengthen the turn. */
  noteLive(): void {
    const nowMs = this.clock.nowMs();
    this.everServed = true;
    const loadMs = nowMs - this.loadingSinceMs;
    this.staysUntilMs = Math.min(this.staysUntilMs, nowMs + loadMs);
    this.turnEndsMs = Math.min(this.turnEndsMs, nowMs + Math.max(MIN_TURN_MS, loadMs));
  }

  /** Its waiting requests go to the back of the line. */
  noteSwappedOut(): void {
    this.turnEndsMs = Infinity;
    this.staysUntilMs = -Infinity;
    if (this.isWanted) this.wantedSinceMs = this.clock.nowMs();
  }
}

/** Those that have waited longest come first, and then the idle ones, most recently used first. */
export function byNeed(a: Usage, b: Usage): number {
  if (a.wantedSinceMs !== b.wantedSinceMs) return a.wantedSinceMs < b.wantedSinceMs ? -1 : 1;
  if (a.lastUsedMs !== b.lastUsedMs) return a.lastUsedMs > b.lastUsedMs ? -1 : 1;
  return 0;
}
