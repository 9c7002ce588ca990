// Times a device on layers of a model's own shape, loaded and run as the model's real ones would be.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { DEVICES, type Device } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { formatBytes, MIB } from "../../shared/format.js";
import { StepSequence } from "../../shared/generated/node_service.js";
import type { LayerTimes } from "../../shared/generated/ring_service.js";
import { typicalLayer } from "../../shared/layer-times.js";
import { footprintOf, rangeBytes } from "../../shared/model/footprint.js";
import { streamWidthOf } from "../../shared/model/spec.js";
import { firstPages, pagesFor } from "../../shared/page-ledger.js";
import { sum } from "../../shared/sum.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import type { RunnerSettings } from "../backends/backend.js";
import type { Executor } from "../stage/executor.js";
import type { LoadedLayers } from "../stage/loaded-layers.js";
import { FIRST_STAND_IN, noise, standInModel, writeStandIn } from "./stand-in.js";

/** Chunks are tried in this order, as far as the device's steps hold them and it is quick enough. */
const CHUNK_TOKENS = [32, 128, 512];
const MAX_LAYERS = 16;
/** For all the layers together, unless one alone is larger. */
const MAX_LAYERS_BYTES = 512 * MIB;
/** A chunk grows, and layers are added, only while one run is expected to take less than this. */
const RUN_BUDGET_MS = 400;
/** A step is repeated until it has run this often, or for `ENOUGH_MS`. */
const MAX_RUNS = 32;
/** Decoding gets longer, to outlast a busy spell: a group's predicted gain is a ratio of such times. */
const ENOUGH_MS = { chunk: 200, decode: 1000 };
/** The most of a run that is taken for its fixed cost, since that is the difference of two noisy times. */
const MAX_FIXED_SHARE = 0.75;

/** The best times of one range of layers. */
interface Trial {
  readonly layers: number;
  readonly chunkTokens: number;
  readonly chunkMs: number;
  readonly decodeMs: number;
}

/**
 * One layer's share of a run of `modelLayers`, from runs of one layer and of `layers`. Starting a run and reading its
 * output can cost a GPU more than a layer does, and a stage pays for that once.
 */
export function layerShareMs(oneMs: number, manyMs: number, layers: number, modelLayers: number): number {
  if (layers === 1) return manyMs;
  const intercept = (layers * oneMs - manyMs) / (layers - 1);
  const fixedMs = Math.min(Math.max(0, intercept), MAX_FIXED_SHARE * manyMs);
  return (manyMs - fixedMs) / layers + fixedMs / modelLayers;
}

/** The best run counts: the first may compile shaders, and other work may disturb any. */
async function bestMs(loaded: LoadedLayers, position: number, count: number): Promise<number> {
  const { cache, pageTokens } = loaded.settings;
  const place = cache.model.spec.encoder ? { pass: {} } : { position, pages: firstPages(position + count, pageTokens) };
  const sequence = StepSequence.create({ ...place, tokens: Array(count).fill(0) });
  const enoughMs = count === 1 ? ENOUGH_MS.decode : ENOUGH_MS.chunk;
  const timesMs: number[] = [];
  while (timesMs.length < MAX_RUNS && sum(timesMs.slice(1)) < enoughMs) {
    timesMs.push((await loaded.runStep([sequence], noise(count * streamWidthOf(cache.model.spec)))).ms);
  }
  return Math.min(...timesMs);
}

/** Tries each size of chunk in turn, and then decodes after the last. */
async function runTrial(loaded: LoadedLayers, chunkSizes: readonly number[]): Promise<Trial> {
  await loaded.ready;
  let [chunkTokens] = chunkSizes;
  let chunkMs = await bestMs(loaded, 0, chunkTokens);
  for (const tokens of chunkSizes.slice(1)) {
    if ((chunkMs * tokens) / chunkTokens > RUN_BUDGET_MS) break;
    chunkTokens = tokens;
    chunkMs = await bestMs(loaded, 0, tokens);
  }
  const { start, end } = loaded.settings.layers;
  // An encoder never reads one token alone.
  const decodeMs = loaded.settings.cache.model.spec.encoder
    ? chunkMs / chunkTokens
    : await bestMs(loaded, chunkTokens, 1);
  return { layers: end - start, chunkTokens, chunkMs, decodeMs };
}

/** How many layers may be loaded. Throws if not even one fits. */
function layersWithin({ cache, layers, contextTokens }: RunnerSettings, spareBytes: number): number {
  const footprint = footprintOf(cache.model, cache, contextTokens);
  const leastBytes = rangeBytes(footprint, layers, contextTokens);
  if (leastBytes > spareBytes) {
    const message = `one layer needs ${formatBytes(leastBytes)} of memory, and ${formatBytes(spareBytes)} is free`;
    throw new RingletError("exhausted", message);
  }
  const layerBytes = leastBytes - footprint.scratchBytes;
  return Math.floor(Math.min(MAX_LAYERS_BYTES, spareBytes - footprint.scratchBytes) / layerBytes) || 1;
}

export interface TimedDevice {
  readonly device: Device;
  /** From small matrices. The watchdog's limits follow from it. */
  readonly flops: number;
  readonly threads: number;
}

export class LayerTimer {
  /** By all that decides a layer's time, so a model that comes back, or another of its shape, is not timed again. */
  private readonly known = new Map<string, LayerTimes>();
  /** How many layers a shape was first timed on. Times with other threads are compared with that one, so use as many. */
  private readonly layerCounts = new Map<string, number>();
  private readonly turn = pLimit(1);
  private readonly closing = new AbortController();

  /** The runs take turns with those of the executor's models, so neither disturbs the other's times. */
  constructor(
    private readonly executor: Executor,
    private readonly timed: TimedDevice,
  ) {}

  /** Takes no more than `spareBytes` of the device's memory, and has given it back when it resolves. */
  measure(served: IntroducedModel, spareBytes: number, threads = this.timed.threads): Promise<LayerTimes> {
    const { spec } = served.model;
    const shape = JSON.stringify([
      spec.blocks[typicalLayer(spec)],
      spec.hidden,
      spec.layers,
      served.quant,
      served.model.manifest.quantisation,
      served.kvType,
    ]);
    const key = `${threads} ${shape}`;
    return this.turn(async () => {
      const times = this.known.get(key) ?? (await this.timeStandIns(served, shape, spareBytes, threads));
      this.known.set(key, times);
      return times;
    });
  }

  /** Resolves once no measurement is running, and no file of one is left. */
  close(): Promise<void> {
    this.closing.abort();
    return this.turn(() => {});
  }

  private async timeStandIns(
    { model, quant, kvType }: IntroducedModel,
    shape: string,
    spareBytes: number,
    threads: number,
  ): Promise<LayerTimes> {
    const { device, flops } = this.timed;
    const { kernels, pageTokens, stepLimits } = DEVICES[device.kind];
    const chunkSizes = CHUNK_TOKENS.filter((tokens) => tokens <= stepLimits.stepTokens);
    const contextTokens = Math.max(...chunkSizes) + 1;
    const cacheDir = await mkdtemp(join(tmpdir(), "ringlet-timing-"));
    const cache = { model: standInModel(model, MAX_LAYERS), quant, kvType, kernels, cacheDir };
    const settingsFor = (count: number): RunnerSettings => ({
      cache,
      layers: { start: FIRST_STAND_IN, end: FIRST_STAND_IN + count },
      contextTokens,
      sampledVocabulary: model.spec.vocabulary,
      pages: 1 + pagesFor(contextTokens, pageTokens),
      pageTokens,
      device,
      threads,
    });
    let loaded: LoadedLayers | undefined;
    const trial = async (count: number, sizes: readonly number[]): Promise<Trial> => {
      const written = loaded?.settings.layers.end ?? FIRST_STAND_IN;
      for (let layer = written; layer < FIRST_STAND_IN + count; layer++) await writeStandIn(cache, layer);
      this.closing.signal.throwIfAborted();
      loaded = this.executor.load(settingsFor(count), flops, loaded);
      return runTrial(loaded, sizes);
    };

    try {
      const most = Math.min(MAX_LAYERS, model.spec.layers, layersWithin(settingsFor(1), spareBytes));
      const one = await trial(1, chunkSizes);
      // One layer alone stays in a CPU's caches, and hides behind a GPU's fixed cost.
      const count = Math.min(most, this.layerCounts.get(shape) ?? Math.floor(RUN_BUDGET_MS / one.chunkMs));
      this.layerCounts.set(shape, count);
      const many = count > 1 ? await trial(count, [one.chunkTokens]) : one;
      return {
        decodeMs: layerShareMs(one.decodeMs, many.decodeMs, many.layers, model.spec.layers),
        prefillMs: layerShareMs(one.chunkMs, many.chunkMs, many.layers, model.spec.layers) / one.chunkTokens,
      };
    } finally {
      if (loaded) this.executor.unload(loaded);
      await this.executor.whenFreed();
      await rm(cacheDir, { recursive: true, force: true });
    }
  }
}
