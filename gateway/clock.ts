export type CancelTimer = () => void;

/** Time as the engines and the cluster see it; the simulation supplies its own. */
export interface Clock {
  nowMs(): number;
  after(delayMs: number, action: () => void): CancelTimer;
  /** How long ago this process woke from a pause: a stop signal, a sleep, heavy swapping. Infinity if it never did. */
  sincePauseMs(): number;
}

const BEAT_MS = 500;
/** Peers hang up after 4 s of silence, so a pause shorter than this has no effect. */
const PAUSE_MS = 2000;

/** Notices a pause by the heartbeats that it misses. */
class PauseWatch {
  private beatMs = performance.now();
  private beatDateMs = Date.now();
  private wokeMs = -Infinity;

  constructor() {
    setInterval(() => this.sinceMs(), BEAT_MS).unref();
  }

  /** Also a heartbeat, since a caller may run before the timer does on waking. */
  sinceMs(): number {
    const [nowMs, dateMs] = [performance.now(), Date.now()];
    // On Linux the monotonic clock stands still while the machine sleeps.
    if (Math.max(nowMs - this.beatMs, dateMs - this.beatDateMs) > PAUSE_MS) this.wokeMs = nowMs;
    this.beatMs = nowMs;
    this.beatDateMs = dateMs;
    return nowMs - this.wokeMs;
  }
}

/** Started by the first question, so that a process which never asks has no timer. */
let pauseWatch: PauseWatch | undefined;

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  sincePauseMs() {
    pauseWatch ??= new PauseWatch();
    return pauseWatch.sinceMs();
  },
  after(delayMs, action) {
    if (delayMs <= 0) {
      const immediate = setImmediate(action);
      return () => clearImmediate(immediate);
    }
    const timeout = setTimeout(action, delayMs);
    return () => clearTimeout(timeout);
  },
};
