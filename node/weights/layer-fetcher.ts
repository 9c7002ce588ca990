import { stat } from "node:fs/promises";
import { MessageChannel } from "node:worker_threads";
import pLimit, { type LimitFunction } from "p-limit";
import { isIntact, sweepAbandoned } from "../../shared/cache-file.js";
import { MIB } from "../../shared/format.js";
import { sourceBytes } from "../../shared/model/footprint.js";
import type { Unit } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { WorkerCalls } from "../worker-rpc.js";
import { writeLabel } from "./cache-catalog.js";
import type { ConverterApi, ConverterEvent, ConverterSetup, Route } from "./converter-worker.js";
import { cacheFolder, type LayerCache, unitPath } from "./layer-cache.js";

const PROGRESS_EVERY_MS = 200;
const MAX_BATCH_UNITS = 8;
const MAX_BATCH_BYTES = 64 * MIB;

export interface FetchRequest {
  readonly cache: LayerCache;
  readonly route: Route;
  readonly units: readonly Unit[];
  readonly signal: AbortSignal;
  /** Makes this a prefetch: it is awaited before each unit, and a unit is built only on spare disk. */
  readonly pause?: () => Promise<void>;
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
}

/** Small layers are built together, or a long link would idle between them. A tied head waits for the embedding. */
function batchesOf({ model }: LayerCache, units: readonly Unit[]): Unit[][] {
  const batches: Unit[][] = [];
  for (const unit of units) {
    const last = batches.at(-1);
    const bytes = sourceBytes(model, [...(last ?? []), unit]);
    if (last && unit !== "head" && last.length < MAX_BATCH_UNITS && bytes <= MAX_BATCH_BYTES) last.push(unit);
    else batches.push([unit]);
  }
  return batches;
}

/** Gets units onto this node's disk. Requests run side by side, so that one model's download holds up no other. */
export class LayerFetcher {
  private readonly running = new Set<Promise<void>>();
  /** Two models from one checkpoint share files, so they take turns at building, a batch at a time. */
  private readonly turns = new Map<string, LimitFunction>();
  /** The size and times of each file when its checksum last held, so that a new plan need not read it again. */
  private readonly verified = new Map<string, string>();

  /** Each request may use `threads` threads to round weights. */
  constructor(
    private readonly log: (message: string) => void,
    private readonly threads: number,
  ) {}

  fetch(request: FetchRequest): Promise<void> {
    const fetching = this.fetchMissing(request).finally(() => this.running.delete(fetching));
    this.running.add(fetching);
    return fetching;
  }

  /** Resolves once the requests so far have ended. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.running);
  }

  private async fetchMissing(request: FetchRequest): Promise<void> {
    const missing: Unit[] = [];
    for (const unit of new Set(request.units)) {
      request.signal.throwIfAborted();
      if (!(await this.has(request.cache, unit))) missing.push(unit);
    }
    if (missing.length === 0) return;
    await sweepAbandoned(cacheFolder(request.cache));
    await writeLabel(request.cache);
    await this.build(request, missing);
  }

  private turnAt(folder: string): LimitFunction {
    const turn = this.turns.get(folder) ?? pLimit(1);
    this.turns.set(folder, turn);
    return turn;
  }

  private async has(cache: LayerCache, unit: Unit): Promise<boolean> {
    const path = unitPath(cache, unit);
    const stats = await stat(path).catch(() => undefined);
    if (!stats) return false;
    const stamp = `${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}`;
    if (this.verified.get(path) !== stamp && !(await isIntact(path))) {
      this.log(`${path} is damaged; building it again`);
      return false;
    }
    this.verified.set(path, stamp);
    return true;
  }

  private async build({ cache, route, signal, pause, onProgress }: FetchRequest, units: Unit[]): Promise<void> {
    signal.throwIfAborted();
    const totalBytes = sum(units.map((unit) => sourceBytes(cache.model, [unit])));
    let doneBytes = 0;
    let reportedMs = -Infinity;
    const { port1: port, port2: events } = new MessageChannel();
    port.on("message", (event: ConverterEvent) => {
      if ("notice" in event) return this.log(event.notice);
      doneBytes += event.bytes;
      if (performance.now() - reportedMs < PROGRESS_EVERY_MS || doneBytes >= totalBytes) return;
      reportedMs = performance.now();
      onProgress?.(doneBytes, totalBytes);
    });
    const cancel = (): void => port.postMessage("cancel");
    signal.addEventListener("abort", cancel);

    const workerData: ConverterSetup = {
      cache,
      route,
      events,
      threads: this.threads,
      prefetching: pause !== undefined,
    };
    const converter = WorkerCalls.thread<ConverterApi>(new URL("./converter-worker.js", import.meta.url), {
      workerData,
      transferList: [events],
    });
    const turn = this.turnAt(cacheFolder(cache));
    try {
      for (const batch of pause ? units.map((unit) => [unit]) : batchesOf(cache, units)) {
        await pause?.();
        await turn(() => {
          signal.throwIfAborted();
          return converter.call("build", batch);
        });
      }
    } finally {
      signal.removeEventListener("abort", cancel);
      port.close();
      await converter.end();
    }
    onProgress?.(totalBytes, totalBytes);
  }
}
