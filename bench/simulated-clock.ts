import type { CancelTimer, Clock } from "../gateway/clock.js";

interface Timer {
  readonly atMs: number;
  action: (() => void) | undefined;
}

/** Time that passes only when told to. Timers that are due together fire in the order in which they were set. */
export class SimulatedClock implements Clock {
  private now = 0;
  /** Soonest last. */
  private readonly timers: Timer[] = [];

  nowMs(): number {
    return this.now;
  }

  sincePauseMs(): number {
    return Infinity;
  }

  after(delayMs: number, action: () => void): CancelTimer {
    return this.at(this.now + delayMs, action);
  }

  at(atMs: number, action: () => void): CancelTimer {
    const timer: Timer = { atMs, action };
    this.timers.splice(this.timers.findLastIndex((other) => other.atMs > atMs) + 1, 0, timer);
    return () => (timer.action = undefined);
  }

  advance(ms: number): void {
    const untilMs = this.now + ms;
    while (this.fireNext(untilMs));
  }

  /** Fires the soonest timer if it is due by `untilMs`. Otherwise moves to that time, and returns false. */
  fireNext(untilMs: number): boolean {
    const next = this.timers.at(-1);
    if (!next || next.atMs > untilMs) {
      this.now = untilMs;
      return false;
    }
    this.timers.pop();
    this.now = Math.max(this.now, next.atMs);
    next.action?.();
    return true;
  }
}
