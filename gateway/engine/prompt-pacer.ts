// A chunk of prompt takes many times longer than a token, so a stream that only rides along with chunks crawls.
// Long prompts therefore run in bursts, and rest in between while streams have the ring to themselves.
import type { CancelTimer, Clock } from "../clock.js";

/** A rest lasts this share of the burst before it, which leaves streams a third of the time. */
const REST_PER_BURST = 0.5;
/** So that one stalled step does not hold prompts back for minutes. */
const MAX_REST_MS = 10_000;
/** A pipeline fills and drains once in each burst, so a deeper one gets longer bursts. */
const BURST_STEPS_PER_HOP = 3;

export class PromptPacer {
  private burstSteps = 1;
  private sentSteps = 0;
  private returnedSteps = 0;
  private burstMs = 0;
  private cancelRest: CancelTimer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly onRested: () => void,
  ) {}

  get resting(): boolean {
    return this.sentSteps >= this.burstSteps;
  }

  /** Starts afresh, for a ring that works on `depth` steps at once. */
  reset(depth: number): void {
    this.burstSteps = 1 + BURST_STEPS_PER_HOP * Math.max(0, depth - 1);
    this.startBurst();
  }

  /** A step was sent in which a long prompt delays streams. */
  sent(): void {
    this.sentSteps++;
  }

  /** Such a step came back, having had `tookMs` of the ring's time. */
  returned(tookMs: number): void {
    this.burstMs += tookMs;
    if (++this.returnedSteps < this.burstSteps) return;
    this.cancelRest = this.clock.after(Math.min(MAX_REST_MS, REST_PER_BURST * this.burstMs), () => {
      this.startBurst();
      this.onRested();
    });
  }

  private startBurst(): void {
    this.cancelRest?.();
    this.sentSteps = 0;
    this.returnedSteps = 0;
    this.burstMs = 0;
  }
}
