export type CancelTimer = () => void;

/** Time as the scheduler and the coordinator see it; the simulation supplies its own. */
export interface Clock {
  nowMs(): number;
  after(delayMs: number, action: () => void): CancelTimer;
}

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  after(delayMs, action) {
    if (delayMs <= 0) {
      const immediate = setImmediate(action);
      return () => clearImmediate(immediate);
    }
    const timeout = setTimeout(action, delayMs);
    return () => clearTimeout(timeout);
  },
};
