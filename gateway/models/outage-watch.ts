import type { CancelTimer, Clock } from "../clock.js";
import type { Deployment } from "../cluster/deployment.js";

/** Loading after a loss may mean downloading, so it is given longer than waiting for a node is. */
const MAX_RELOAD_MS = 600_000;
const TICK_MS = 250;

/**
 * Bounds how long jobs wait for a model that is down. Time in which it is swapped out does not count, since that
 * ends when other models' requests do.
 */
export class OutageWatch {
  private cancel: CancelTimer | undefined;

  constructor(
    private readonly deployment: Deployment,
    private readonly clock: Clock,
    /** How long jobs wait while no plan can be made. */
    private readonly timeoutMs: number,
    private readonly onExpired: () => void,
  ) {}

  /** Does nothing if it is already running. */
  start(): void {
    if (!this.cancel) this.tick(0, 0);
  }

  stop(): void {
    this.cancel?.();
    this.cancel = undefined;
  }

  private tick(totalMs: number, waitingMs: number): void {
    this.cancel = this.clock.after(TICK_MS, () => {
      this.cancel = undefined;
      const { state } = this.deployment.status;
      const waitedMs = waitingMs + (state === "waiting" ? TICK_MS : 0);
      if (state === "swapped") {
        if (this.deployment.usage.isWanted) this.tick(0, 0);
      } else if (waitedMs > this.timeoutMs || totalMs > this.timeoutMs + MAX_RELOAD_MS) this.onExpired();
      else this.tick(totalMs + TICK_MS, waitedMs);
    });
  }
}
