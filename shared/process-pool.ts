// Child processes that are started as work comes. One is kept for a while between pieces of work.
import pLimit, { type LimitFunction } from "p-limit";
import { type Methods, ProcessCalls, type ProcessOptions } from "./process-rpc.js";

const IDLE_TIMEOUT_MS = 60_000;

export interface PoolOptions<Api> extends Omit<ProcessOptions<Api>, "onEnd"> {
  readonly maxWorkers: number;
  /** The error for work whose process passed a limit, or crashed. */
  readonly whenEnded: (cause: unknown) => Error;
}

export class ProcessPool<Api extends Methods> {
  private readonly living = new Set<ProcessCalls<Api>>();
  private readonly slots: LimitFunction;
  private idle: ProcessCalls<Api> | undefined;
  private idleTimer: NodeJS.Timeout | undefined;

  constructor(private readonly options: PoolOptions<Api>) {
    this.slots = pLimit(options.maxWorkers);
  }

  /** Gives `work` a process to itself, which is ended if `signal` aborts. */
  run<T>(work: (worker: ProcessCalls<Api>) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.slots(async () => {
      signal?.throwIfAborted();
      const worker = this.idle?.alive ? this.idle : this.start();
      this.idle = undefined;
      clearTimeout(this.idleTimer);
      const stop = (): void => worker.end();
      signal?.addEventListener("abort", stop);
      try {
        return await work(worker);
      } catch (error) {
        signal?.throwIfAborted();
        throw worker.alive ? error : this.options.whenEnded(error);
      } finally {
        signal?.removeEventListener("abort", stop);
        this.keepOrEnd(worker);
      }
    });
  }

  /** Ends every process, or those that are `chosen`. Later work starts others. */
  end(chosen: (worker: ProcessCalls<Api>) => boolean = () => true): void {
    for (const worker of this.living) if (chosen(worker)) worker.end();
  }

  private keepOrEnd(worker: ProcessCalls<Api>): void {
    if (this.idle?.alive) {
      worker.end();
      return;
    }
    this.idle = worker;
    clearTimeout(this.idleTimer);
    this.idleTimer = setTimeout(() => worker.end(), IDLE_TIMEOUT_MS).unref();
  }

  private start(): ProcessCalls<Api> {
    const worker: ProcessCalls<Api> = new ProcessCalls({ ...this.options, onEnd: () => this.living.delete(worker) });
    this.living.add(worker);
    return worker;
  }
}
