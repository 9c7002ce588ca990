// Measures a device in a worker of its own, for a caller that has no Host.
import { RingletError } from "../../shared/errors.js";
import { systemClock } from "../clock.js";
import { Executor } from "../stage/executor.js";
import { Watchdog } from "../stage/watchdog.js";
import { StageWorker } from "../stage/worker.js";
import type { Measure } from "./fastest.js";
import { LayerTimer } from "./layer-timer.js";
import { usableCores } from "./resources.js";

export interface MeasureSettings {
  /** Default: every core that this process may use. */
  readonly threads?: number;
  readonly hangTimeoutMs: number;
  /** Ends a measurement, which then fails. */
  readonly signal?: AbortSignal;
}

/** Operations a second, on small matrices. */
export async function measureCpuFlops({ threads = usableCores(), hangTimeoutMs }: MeasureSettings): Promise<number> {
  const worker = new StageWorker(new Watchdog(hangTimeoutMs, () => void worker.end()));
  try {
    return await worker.measureCpuFlops(threads);
  } finally {
    await worker.end();
  }
}

/** The worker is a process on every device, so that a driver which hangs or crashes costs only the measurement. */
export function measureAlone(settings: MeasureSettings): Measure {
  const { threads = usableCores(), hangTimeoutMs, signal } = settings;
  return async ({ device, flops }, served, spareBytes) => {
    const timed = { device, threads, flops: flops ?? (await measureCpuFlops(settings)) };
    signal?.throwIfAborted();
    let death: string | undefined;
    const watchdog = new Watchdog(hangTimeoutMs, stop);
    const executor = new Executor(systemClock, () => new StageWorker(watchdog));
    const timer = new LayerTimer(executor, timed);
    function stop(reason: string): void {
      death = reason;
      void Promise.all([timer.close(), executor.close()]);
    }
    const interrupt = (): void => stop("it was interrupted");
    signal?.addEventListener("abort", interrupt);
    try {
      return await timer.measure(served, spareBytes);
    } catch (error) {
      throw death ? new RingletError("failed", death) : error;
    } finally {
      signal?.removeEventListener("abort", interrupt);
    }
  };
}
