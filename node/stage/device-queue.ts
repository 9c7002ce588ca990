import type { Clock } from "../clock.js";
import { FairTurns, type Spread } from "./fair-turns.js";

export interface Timed<T> {
  readonly value: T;
  /** How long it ran, without its wait. */
  readonly ms: number;
}

interface Waiting {
  start(): Promise<void>;
  reject(reason: Error): void;
}

/** Gives a device to one run at a time: each model's runs in order, and the models as FairTurns decides. */
export class DeviceQueue<Model> {
  private readonly turns = new FairTurns<Model>();
  private readonly waiting = new Map<Model, Waiting[]>();
  private cancelHold: (() => void) | undefined;
  private runningSinceMs: number | undefined;
  private lastEndedMs = -Infinity;
  private finishedMs = 0;

  constructor(private readonly clock: Clock) {}

  /** All the time that it has spent running, the present run included. */
  get busyMs(): number {
    const nowMs = this.clock.nowMs();
    return this.finishedMs + nowMs - (this.runningSinceMs ?? nowMs);
  }

  get idleMs(): number {
    return this.runningSinceMs === undefined ? this.clock.nowMs() - this.lastEndedMs : 0;
  }

  run<T>(model: Model, spread: Spread, action: () => Promise<T>): Promise<Timed<T>> {
    return new Promise((resolve, reject) => {
      const start = (): Promise<void> => this.timed(action).then(resolve, reject);
      this.waiting.set(model, [...(this.waiting.get(model) ?? []), { start, reject }]);
      this.turns.arrive(model, spread);
      this.advance();
    });
  }

  /** A run that did not go through the queue has just ended. */
  noteOutOfTurn(ms: number): void {
    this.finishedMs += ms;
    this.lastEndedMs = this.clock.nowMs();
  }

  /** Fails the model's runs that have not started. */
  forget(model: Model, reason: Error): void {
    for (const { reject } of this.waiting.get(model) ?? []) reject(reason);
    this.waiting.delete(model);
    this.turns.forget(model);
    this.advance();
  }

  private advance(): void {
    if (this.runningSinceMs !== undefined) return;
    this.cancelHold?.();
    this.cancelHold = undefined;
    const turn = this.turns.next(this.clock.nowMs());
    if (!turn) return;
    if ("holdMs" in turn) this.cancelHold = this.clock.after(turn.holdMs, () => this.advance());
    else void this.waiting.get(turn.run)?.shift()?.start();
  }

  private async timed<T>(action: () => Promise<T>): Promise<Timed<T>> {
    const startedMs = this.clock.nowMs();
    this.runningSinceMs = startedMs;
    try {
      return { value: await action(), ms: this.clock.nowMs() - startedMs };
    } finally {
      this.lastEndedMs = this.clock.nowMs();
      this.finishedMs += this.lastEndedMs - startedMs;
      this.runningSinceMs = undefined;
      this.turns.finish(this.lastEndedMs);
      this.advance();
    }
  }
}
