import { MAX_REPORTED_STEPS, type NodeStatus } from "../../shared/wire/status.js";

/** Times a node's steps between one report and the next. */
export class StepMeter {
  private readMs = performance.now();
  private busyMs = 0;
  private runningSinceMs: number | undefined;
  private stepsMs: number[] = [];

  async time<T>(step: () => Promise<T>): Promise<T> {
    const startedMs = performance.now();
    this.runningSinceMs = startedMs;
    try {
      return await step();
    } finally {
      const endedMs = performance.now();
      this.runningSinceMs = undefined;
      this.busyMs += endedMs - Math.max(startedMs, this.readMs);
      if (this.stepsMs.length < MAX_REPORTED_STEPS) this.stepsMs.push(Math.round(100 * (endedMs - startedMs)) / 100);
    }
  }

  /** A step that is still running counts as busy time so far. */
  read(): Pick<NodeStatus, "busy" | "step_ms"> {
    const nowMs = performance.now();
    const busyMs = this.busyMs + nowMs - Math.max(this.runningSinceMs ?? nowMs, this.readMs);
    const busy = Math.min(1, busyMs / Math.max(1, nowMs - this.readMs));
    this.readMs = nowMs;
    this.busyMs = 0;
    return { busy, step_ms: this.stepsMs.splice(0) };
  }
}
