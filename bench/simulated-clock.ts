import type { CancelTimer, Clock } from "../shared/clock.js";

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
    for (let next = this.timers.at(-1); next && next.atMs <= untilMs; next = this.timers.at(-1)) {
      this.timers.pop();
      this.now = Math.max(this.now, next.atMs);
      next.action?.();
    }
    this.now = untilMs;
  }
}
