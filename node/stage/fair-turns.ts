// Decides which model runs next on a device, so that those with work get equal time on it.
//
// This is start-time fair queuing with anticipation. A decoding model has no step waiting when its last one ends, as
// its token is still on the way round the ring. Handing the device over then would allow it one token for each of
// another model's prefill chunks. So the device is held for it, and the wait counts as its own time.
// A model is waited for only while it has had less time than the other, so a hold is never longer than one run.

/**
 * How long after its last run a model is still expected back, in runs of the model that is kept waiting. The token of
 * a split model may be behind such a run on other nodes. If every node waits for it, they soon take turns in unison.
 */
const PATIENCE = { whole: 0.25, split: 3, draft: 0 };

/**
 * Whether all of a model's layers are on this node, or only some. A draft model is never waited for and never kept
 * waiting, since it and its target already take turns.
 */
export type Spread = keyof typeof PATIENCE;

interface Account {
  readonly spread: Spread;
  /** The device time that it has had. Only differences between models matter. */
  usedMs: number;
  waiting: number;
  lastRunMs: number;
  lastEndedMs: number;
}

export type Turn<Model> = { readonly run: Model } | { readonly holdMs: number };

export class FairTurns<Model> {
  private readonly accounts = new Map<Model, Account>();
  /** Where the account of the latest run stood at its start. None falls behind this, so idling saves nothing up. */
  private floorMs = 0;
  /** Who is running, or is being waited for. */
  private charged: { readonly account: Account; readonly sinceMs: number } | undefined;

  /** The model has one more run waiting. */
  arrive(model: Model, spread: Spread): void {
    const account = this.accounts.get(model) ?? { spread, usedMs: 0, waiting: 0, lastRunMs: 0, lastEndedMs: -Infinity };
    account.usedMs = Math.max(account.usedMs, this.floorMs);
    account.waiting++;
    this.accounts.set(model, account);
  }

  /** What the free device should do. After a hold, ask again when it ends or when a run arrives. */
  next(nowMs: number): Turn<Model> | undefined {
    this.settle(nowMs);
    const leastUsedFirst = [...this.accounts].sort(([, a], [, b]) => a.usedMs - b.usedMs);
    const first = leastUsedFirst.find(([, { waiting }]) => waiting > 0);
    if (!first) return undefined;
    const [model, account] = first;
    for (const [, other] of account.spread === "draft" ? [] : leastUsedFirst) {
      const expectedUntilMs = other.lastEndedMs + PATIENCE[other.spread] * account.lastRunMs;
      const holdMs = Math.min(account.usedMs - other.usedMs, expectedUntilMs - nowMs);
      // Timers are no finer than this.
      if (holdMs < 1) continue;
      this.charged = { account: other, sinceMs: nowMs };
      return { holdMs };
    }
    account.waiting--;
    this.floorMs = Math.max(this.floorMs, account.usedMs);
    this.charged = { account, sinceMs: nowMs };
    return { run: model };
  }

  /** The run that `next` chose has ended. */
  finish(nowMs: number): void {
    if (!this.charged) return;
    const { account, sinceMs } = this.charged;
    account.lastRunMs = nowMs - sinceMs;
    account.lastEndedMs = nowMs;
    this.settle(nowMs);
  }

  /** Drops the model's account, and its waiting runs with it. */
  forget(model: Model): void {
    this.accounts.delete(model);
  }

  private settle(nowMs: number): void {
    if (this.charged) this.charged.account.usedMs += nowMs - this.charged.sinceMs;
    this.charged = undefined;
  }
}
