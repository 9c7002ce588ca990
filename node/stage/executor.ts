import { isDeepStrictEqual } from "node:util";
import { sum } from "../../shared/sum.js";
import type { RunnerSettings } from "../backends/backend.js";
import type { Clock } from "../clock.js";
import { DeviceQueue } from "./device-queue.js";
import { LoadedLayers } from "./loaded-layers.js";
import type { StageWorker } from "./worker.js";

/**
 * Reusing a worker saves a recovery from starting a process. Its allocator keeps the old layers' memory, so there must
 * be at least as many new ones to use that.
 */
function canReuseWorker({ loading, worker, settings }: LoadedLayers, wanted: RunnerSettings): boolean {
  const count = ({ layers }: RunnerSettings): number => layers.end - layers.start;
  return !loading && worker.alive && count(wanted) >= count(settings);
}

/** Everything that a node has loaded, and the queue in which it runs. */
export class Executor {
  private readonly loaded = new Set<LoadedLayers>();
  /** Loaded for a gateway that has been lost. The next one may ask for the same, but its ledger does not count them. */
  private readonly kept = new Set<LoadedLayers>();
  private freed = Promise.resolve();
  private readonly queue: DeviceQueue<object>;

  constructor(
    clock: Clock,
    private readonly startWorker: () => StageWorker,
  ) {
    this.queue = new DeviceQueue(clock);
  }

  get busyMs(): number {
    return this.queue.busyMs;
  }

  get idleMs(): number {
    if ([...this.loaded].some(({ loading }) => loading)) return 0;
    return this.queue.idleMs;
  }

  get workerRssBytes(): number {
    return sum([...this.loaded].map(({ worker }) => worker.rssBytes));
  }

  /**
   * Loads layers in place of `current`, once everything unloaded before now is out of memory. If `current` or kept
   * layers have these very settings, they are returned instead, with their KV pool. `flops` is the device's speed.
   */
  load(settings: RunnerSettings, flops: number, current?: LoadedLayers): LoadedLayers {
    const own = current && this.loaded.has(current) ? current : undefined;
    const same = [own, ...this.kept].find((each) => each?.worker.alive && isDeepStrictEqual(each.settings, settings));
    if (same) {
      this.kept.delete(same);
      if (own && own !== same) this.unload(own);
      return same;
    }
    this.unloadKept();
    const reused = own && canReuseWorker(own, settings) ? own.worker : undefined;
    if (own) this.remove(own, reused ? "unload" : "end");
    const worker = reused ?? this.startWorker();
    const layers = new LoadedLayers(settings, flops, worker, this.queue, this.freed);
    this.loaded.add(layers);
    layers.ready.catch(() => this.unload(layers));
    return layers;
  }

  /** For work other than a model's steps. Each `owner` gets as much of the device's time as one model does. */
  async runBeside<T>(owner: object, action: () => Promise<T>): Promise<T> {
    return (await this.queue.run(owner, "whole", action)).value;
  }

  /** Fails the owner's work that has not started. */
  forget(owner: object, reason: Error): void {
    this.queue.forget(owner, reason);
  }

  /** Does nothing to layers that are already unloaded. */
  unload(layers: LoadedLayers): void {
    this.remove(layers, "end");
  }

  keep(layers: LoadedLayers): void {
    if (this.loaded.has(layers)) this.kept.add(layers);
  }

  unloadKept(): void {
    for (const layers of this.kept) this.unload(layers);
  }

  /** Resolves once all that has been unloaded so far is out of memory. */
  whenFreed(): Promise<void> {
    return this.freed;
  }

  close(): Promise<void> {
    for (const layers of this.loaded) this.unload(layers);
    return this.freed;
  }

  private remove(layers: LoadedLayers, how: "unload" | "end"): void {
    if (!this.loaded.delete(layers)) return;
    this.kept.delete(layers);
    layers.markUnloaded();
    this.freed = Promise.allSettled([this.freed, layers.worker[how]()]).then(() => {});
  }
}
