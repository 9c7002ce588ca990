// The node's handle on one run's worker. It takes micro-batches through the layers, a layer in each turn on the device.
import { EventEmitter, once } from "node:events";
import pLimit from "p-limit";
import { RingletError } from "../../shared/errors.js";
import { formatBytes } from "../../shared/format.js";
import type { OpenRun } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import type { RunnerSettings } from "../backends/backend.js";
import { availableBytes } from "../devices/resources.js";
import type { Executor } from "../stage/executor.js";
import { START_LIMIT_MS, type TimeLimits, Watchdog } from "../stage/watchdog.js";
import { WorkerCalls } from "../worker-rpc.js";
import { trainingBytes } from "./memory.js";
import type { TrainerApi } from "./trainer-main.js";

const SCRIPT = new URL("./trainer-main.js", import.meta.url);
/** Its sessions share the heap, which keeps some free pages, so that few tensors need to be mapped anew. */
const ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x10000000";
/** The speed that time limits assume, in operations a second. */
const SLOWEST_FLOPS = 2e10;

export interface Packed {
  /** Token ids on the first node, and hidden states on any other. */
  readonly input: readonly number[] | Float32Array;
  readonly lengths: readonly number[];
  readonly targets: readonly number[];
  readonly learns: boolean;
  /** Its place in the batch. */
  readonly number: number;
  readonly weight: number;
}

export interface Outcome {
  readonly loss: number;
  /** Absent unless the micro-batch learns. */
  readonly gradient?: Float32Array;
}

export class Trainer {
  private readonly worker: WorkerCalls<TrainerApi>;
  private readonly watchdog: Watchdog;
  private readonly limits: TimeLimits;
  /** A micro-batch has the worker for all of its layers in one direction, so that it reaches the next node soonest. */
  private readonly lane = pLimit(1);
  private readonly ended = new AbortController();
  private readonly learned = new EventEmitter().setMaxListeners(0);
  private nextToLearn = 0;
  private nextId = 0;

  constructor(
    private readonly settings: RunnerSettings,
    private readonly run: OpenRun,
    private readonly executor: Executor,
  ) {
    const [needed, available] = [trainingBytes(settings.cache, settings.layers, run), availableBytes()];
    if (needed > available) {
      const message = `training needs about ${formatBytes(needed)} of memory beside its layers, and it has ${formatBytes(available)}`;
      throw new RingletError("exhausted", `${message}; add a node, lower the rank, or shorten the longest example`);
    }
    const env = { GLIBC_TUNABLES: ALLOCATOR, ...process.env, ORT_DISABLE_TELEMETRY: "1" };
    this.worker = WorkerCalls.process(SCRIPT, ["--expose-gc"], env);
    // A trainer that hangs ends alone, and the node goes on serving.
    this.watchdog = new Watchdog(START_LIMIT_MS, () => this.close());
    this.limits = this.watchdog.limitsFor(settings, SLOWEST_FLOPS);
  }

  get rssBytes(): number {
    return this.worker.alive ? this.worker.rssBytes : 0;
  }

  load(): Promise<void> {
    const { cache, layers, contextTokens, threads } = this.settings;
    return this.call("load", { cache, layers, contextTokens, threads, ...this.run });
  }

  /** For every call except those of `pass`. */
  call<Name extends keyof TrainerApi>(
    method: Name,
    ...args: Parameters<TrainerApi[Name]>
  ): Promise<Awaited<ReturnType<TrainerApi[Name]>>> {
    if (method === "update") this.nextToLearn = 0;
    return this.lane(() => this.watchdog.watch(method, START_LIMIT_MS, () => this.worker.call(method, ...args)));
  }

  /** Forward and back. `rest` takes hidden states through the later nodes, and is absent on the last. */
  async pass(packed: Packed, rest?: (hidden: Float32Array) => Promise<Outcome>): Promise<Outcome> {
    const { worker } = this;
    const { input, lengths, targets, learns, number, weight } = packed;
    const { start, end } = this.settings.layers;
    const id = this.nextId++;
    const limitMs = this.limits.runMs([{ position: 0, tokens: sum(lengths) }]);
    const inTurn = <T>(action: () => Promise<T>): Promise<T> =>
      this.inTurn(() => this.watchdog.watch("training", limitMs, action));

    async function forward(): Promise<void> {
      await worker.call("begin", id, input, lengths, learns);
      for (let layer = start; layer < end; layer++) await inTurn(() => worker.call("forward", id, layer));
    }
    const backward = async ({ loss, gradient }: Outcome): Promise<Outcome> => {
      if (!learns) return { loss };
      for (let layer = end - 1; layer >= start; layer--) {
        await inTurn(() => worker.call("backward", id, layer, layer === end - 1 ? gradient : undefined));
      }
      this.nextToLearn++;
      this.learned.emit("next");
      return { loss, gradient: start > 0 ? await worker.call("flowing", id) : undefined };
    };
    try {
      if (!rest) {
        if (learns) await this.untilNext(number);
        return await this.lane(async () => {
          await forward();
          return backward({ loss: await inTurn(() => worker.call("score", id, targets, weight)) });
        });
      }
      const later = await rest(await this.lane(() => forward().then(() => worker.call("flowing", id))));
      if (learns) await this.untilNext(number);
      return await this.lane(() => backward(later));
    } finally {
      worker.call("end", id).catch(() => {});
    }
  }

  close(): void {
    const reason = new RingletError("unavailable", "its training ended");
    this.ended.abort(reason);
    this.executor.forget(this, reason);
    void this.worker.end();
  }

  private async untilNext(number: number): Promise<void> {
    while (this.nextToLearn < number) await once(this.learned, "next", { signal: this.ended.signal });
  }

  /** Training runs on the CPU, so on a GPU node it needs no turn on the device. */
  private inTurn<T>(action: () => Promise<T>): Promise<T> {
    this.ended.signal.throwIfAborted();
    return this.settings.device.kind === "cpu" ? this.executor.runBeside(this, action) : action();
  }
}
