import { isDeepStrictEqual } from "node:util";
import { setFlagsFromString } from "node:v8";
import pLimit from "p-limit";
import { CPU, type Device } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { MIB } from "../../shared/format.js";
import type { StepSequence } from "../../shared/generated/node_service.js";
import { footprintOf, rangeBytes, rangeWork } from "../../shared/model/footprint.js";
import { sum } from "../../shared/sum.js";
import type { ShardSettings } from "../backends/backend.js";
import { type Choice, chooseDevice } from "../devices/choose.js";
import { isDeviceLost } from "../devices/faults.js";
import { inspectHardware } from "../devices/gpus.js";
import { probe } from "../devices/probe.js";
import { WorkerCalls } from "../worker-rpc.js";
import type { ExecutorApi } from "./executor-worker.js";
import type { DirectChunk, StepOutput } from "./shard.js";

const HUNG_AFTER_PREDICTIONS = 10;
const START_LIMIT_MS = 120_000;
const SLOWEST_LOAD_BYTES_PER_MS = (5 * MIB) / 1000;
/** A run of few tokens is bound by reading the weights, and takes about as long as one of this many. */
const MEMORY_BOUND_TOKENS = 16;
const WATCH_TICK_MS = 250;

type Wanted = Omit<ShardSettings, "threads" | "device">;

export interface ExecutorOptions {
  readonly device: Device | "auto";
  readonly threads: number;
  /** A run is hung after this long, or ten times its predicted time if that is more. */
  readonly hangTimeoutMs: number;
  /** A run cannot be interrupted, so the only cure is to end the process. */
  readonly onDead: (reason: string) => void;
}

/** The main thread's handle on the worker, and its watchdog. */
export class Executor {
  choice: Choice = { device: CPU, chip: "", flops: 1, passedOver: [] };
  /** What `choice` becomes if the GPU cannot run the model. */
  cpuChoice = this.choice;
  private readonly calls: WorkerCalls<ExecutorApi>;
  /** Calls wait here, so that each is timed from when it starts. */
  private readonly turn = pLimit(1);
  private shard: { readonly settings: ShardSettings; readonly workPerToken: number } | undefined;
  private alive = true;
  private lastRunMs = -Infinity;

  static async start(options: ExecutorOptions): Promise<Executor> {
    // ONNX Runtime reads this only from the main thread's environment, before it loads.
    process.env.ORT_DISABLE_TELEMETRY = "1";
    setFlagsFromString("--expose-gc");
    const executor = new Executor(options);
    try {
      const measure = (): Promise<number> =>
        executor.calls.call("measureFlops", { device: CPU, threads: options.threads });
      const [cpuFlops, hardware] = await Promise.all([
        executor.watched("starting", START_LIMIT_MS, measure),
        inspectHardware(),
      ]);
      executor.cpuChoice = await chooseDevice(CPU, { cpuFlops, hardware, probe });
      executor.choice = await chooseDevice(options.device, { cpuFlops, hardware, probe });
    } catch (error) {
      await executor.close();
      throw error;
    }
    return executor;
  }

  private constructor(readonly options: ExecutorOptions) {
    this.calls = new WorkerCalls(new URL("./executor-worker.js", import.meta.url), {
      resourceLimits: { maxYoungGenerationSizeMb: 6 },
    });
    this.calls.worker.on("error", (error) => this.die(`the executor crashed: ${messageOf(error)}`));
  }

  get healthy(): boolean {
    return this.alive;
  }

  get idleMs(): number {
    return this.turn.activeCount > 0 ? 0 : performance.now() - this.lastRunMs;
  }

  holds(wanted: Wanted): boolean {
    return isDeepStrictEqual(
      { ...wanted, threads: this.options.threads, device: this.choice.device },
      this.shard?.settings,
    );
  }

  /** Returns the same object for as long as the same shard, and its pool, stay loaded. */
  load(wanted: Wanted): Promise<ShardSettings> {
    const settings = { ...wanted, threads: this.options.threads, device: this.choice.device };
    const footprint = footprintOf(settings.cache.model, settings.cache, settings.contextTokens);
    const limitMs = START_LIMIT_MS + rangeBytes(footprint, settings.layers, 0) / SLOWEST_LOAD_BYTES_PER_MS;
    return this.watched("loading", limitMs, async () => {
      if (this.shard && this.holds(wanted)) return this.shard.settings;
      this.shard = undefined;
      await this.calls.call("load", settings);
      this.shard = { settings, workPerToken: rangeWork(footprint, settings.layers) };
      return settings;
    });
  }

  unload(): Promise<void> {
    return this.watched("unloading", START_LIMIT_MS, () => {
      this.shard = undefined;
      return this.calls.call("unload");
    });
  }

  runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const extents = sequences.map(({ position, tokens }) => ({ position, tokens: tokens.length }));
    return this.watched("a step", this.runLimitMs(extents), () => this.calls.call("runStep", sequences, hidden));
  }

  runDirect(chunk: DirectChunk, tokens: number): Promise<Float32Array> {
    const limitMs = this.runLimitMs([{ position: chunk.position, tokens }]);
    return this.watched("a direct call", limitMs, () => this.calls.call("runDirect", chunk));
  }

  /** Waits for the call in progress: ending the thread during one would abort the process. */
  async close(): Promise<void> {
    if (!this.alive) return;
    await this.unload().catch(() => {});
    this.alive = false;
    await this.calls.worker.terminate();
  }

  private runLimitMs(extents: readonly { position: number; tokens: number }[]): number {
    if (!this.shard) return this.options.hangTimeoutMs;
    const { settings, workPerToken } = this.shard;
    const { heads, headDim } = settings.cache.model.spec;
    const attention = 2 * heads * headDim * (settings.layers.end - settings.layers.start);
    const work = sum(
      extents.map(
        ({ position, tokens }) => (tokens + MEMORY_BOUND_TOKENS) * (workPerToken + attention * (position + tokens)),
      ),
    );
    return Math.max(this.options.hangTimeoutMs, (HUNG_AFTER_PREDICTIONS * 2000 * work) / this.choice.flops);
  }

  private watched<T>(what: string, limitMs: number, action: () => Promise<T>): Promise<T> {
    return this.turn(async () => {
      // Counted in ticks, so that time during which the whole process was suspended does not count.
      let waitedMs = 0;
      const watch = setInterval(() => {
        waitedMs += WATCH_TICK_MS;
        if (waitedMs > limitMs) this.die(`the executor hung: ${what} took over ${Math.round(limitMs / 1000)} s`);
      }, WATCH_TICK_MS);
      try {
        return await action();
      } catch (error) {
        if (isDeviceLost(error)) this.die(`the device was lost: ${messageOf(error)}`);
        throw error;
      } finally {
        clearInterval(watch);
        this.lastRunMs = performance.now();
      }
    });
  }

  /** Reports the node as unhealthy, and asks for its process to end. */
  die(reason: string): void {
    if (!this.alive) return;
    this.alive = false;
    this.options.onDead(reason);
  }
}
