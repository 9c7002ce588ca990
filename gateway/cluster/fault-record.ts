import type { Clock } from "../clock.js";

const FORGIVE_AFTER_MS = 600_000;
const MAX_RECORDS = 1024;
/** Nodes hang up on a gateway that is paused. What goes wrong this soon after it wakes is no one's fault. */
const EXCUSED_AFTER_PAUSE_MS = 10_000;

export function isAfterPause(clock: Clock): boolean {
  return clock.sincePauseMs() < EXCUSED_AFTER_PAUSE_MS;
}

/** Counts recent faults by name, so that a record outlives the process that earned it. */
export class FaultRecord {
  private readonly records = new Map<string, { faults: number; lastMs: number }>();

  constructor(private readonly clock: Clock) {}

  of(name: string): number {
    const record = this.records.get(name);
    if (!record || isAfterPause(this.clock)) return 0;
    return this.clock.nowMs() - record.lastMs < FORGIVE_AFTER_MS ? record.faults : 0;
  }

  /** Returns the count with this one. */
  add(name: string): number {
    if (isAfterPause(this.clock)) return 0;
    const faults = this.of(name) + 1;
    this.records.delete(name);
    this.records.set(name, { faults, lastMs: this.clock.nowMs() });
    const [oldest] = this.records.keys();
    if (this.records.size > MAX_RECORDS) this.records.delete(oldest);
    return faults;
  }
}
