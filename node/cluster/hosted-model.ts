import { DEVICES } from "../../shared/devices.js";
import { invalid, messageOf } from "../../shared/errors.js";
import {
  type Adapter,
  type Assignment,
  Failure_Kind,
  type Introduction,
  type LayerTimes,
  type Measure,
  type Prefetch,
} from "../../shared/generated/ring_service.js";
import { describeTimes } from "../../shared/layer-times.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";
import { directTailPagesFor, tailOf, tailPagesFor } from "../../shared/model/tail.js";
import { unitsOf } from "../../shared/model/weights.js";
import { nodeLabel } from "../../shared/node-label.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { type IntroducedModel, servedBy } from "../../shared/wire/introduced-model.js";
import type { RunnerSettings } from "../backends/backend.js";
import { sleep } from "../clock.js";
import { isOutOfMemory } from "../devices/faults.js";
import type { Host } from "../host.js";
import type { LoadedLayers } from "../stage/loaded-layers.js";
import { Stage } from "../stage/stage.js";
import { StageTraining } from "../training/stage-training.js";
import { fetchAdapter, removeAdapter } from "../weights/adapter-files.js";
import { withKeptUnits } from "../weights/kept-units.js";
import type { LayerCache } from "../weights/layer-cache.js";
import type { Uplink } from "./uplink.js";

const IDLE_BEFORE_PREFETCH_MS = 500;

export interface MembershipOptions {
  readonly prefetch: boolean;
  readonly narrate: (message: string) => void;
}

/** An assignment whose layers are on disk. */
interface Prepared {
  readonly assignment: Assignment;
  readonly settings: RunnerSettings;
}

function checkRange(range: LayerRange | undefined, { model }: LayerCache): LayerRange {
  if (range && range.start < range.end && range.end <= model.spec.layers) return range;
  throw invalid("the gateway assigned layers that the model does not have");
}

function adaptersOf({ adapters }: Assignment, { start, end }: LayerRange): Adapter[] {
  return (adapters?.values ?? []).map(({ fingerprint, weights }) => ({
    fingerprint,
    weights: weights.filter(({ layer }) => start <= layer && layer < end),
  }));
}

/** Carries out a gateway's orders about one model. Each order cancels the one before it. */
export class HostedModel {
  stage: Stage | undefined;
  /** Of the same epoch. */
  training: StageTraining | undefined;
  private prepared: Prepared | undefined;
  private loaded: LoadedLayers | undefined;
  private order = new AbortController();
  private parsed: IntroducedModel | undefined;
  private tokenizer: Tokenizer | undefined;

  constructor(
    private readonly host: Host,
    private readonly uplink: Uplink,
    private readonly introduction: Introduction,
    private readonly options: MembershipOptions,
  ) {}

  get preparedEpoch(): number | undefined {
    return this.prepared?.assignment.epoch;
  }

  get holdsLayers(): boolean {
    return this.loaded !== undefined && !this.loaded.unloaded.aborted;
  }

  /** Leaves the current epoch running. */
  async prepare(assignment: Assignment): Promise<void> {
    const { host, uplink } = this;
    const { epoch, model, next, pages, pageTokens, contextTokens = this.introduction.contextTokens } = assignment;
    const { sampledVocabulary } = this.introduction;
    const signal = this.startOrder();
    function onProgress(doneBytes: number, totalBytes: number): void {
      if (!signal.aborted) uplink.send({ $case: "progress", value: { model, doneBytes, totalBytes } });
    }
    let kind: Failure_Kind = Failure_Kind.LINK;
    try {
      if (next) await uplink.checkNext(next);
      kind = Failure_Kind.LOAD;
      const wanted = this.cache;
      const layers = checkRange(assignment.layers, wanted);
      const units = unitsOf(wanted.model.spec, layers);
      const cache = withKeptUnits(wanted, units, host.options.log);
      await host.fetcher.fetch({ cache, route: uplink.routeTo(cache.model.manifest), units, signal, onProgress });
      const adapters = adaptersOf(assignment, layers);
      for (const adapter of adapters) {
        await fetchAdapter(cache, adapter, (fingerprint, layer) => uplink.readAdapter(fingerprint, layer, signal));
      }
      signal.throwIfAborted();
      // The zero page, the ring's pages, and then those of direct calls.
      const tail = tailOf(wanted.model.spec, contextTokens);
      const pool = {
        pages: 1 + pages + pagesFor(DIRECT_CALL_TOKENS, pageTokens),
        tailPages: 1 + tailPagesFor(tail, pages, pageTokens) + directTailPagesFor(tail, pageTokens),
        pageTokens,
      };
      const compute = { device: host.choice.device, threads: host.threads };
      const settings = { cache, layers, adapters, contextTokens, sampledVocabulary, ...pool, ...compute };
      this.prepared = { assignment, settings };
      uplink.send({ $case: "prepared", value: epoch });
    } catch (error) {
      if (!signal.aborted) this.fail(epoch, kind, messageOf(error));
    }
  }

  /** Starts the prepared epoch in place of the current one. */
  async activate(): Promise<void> {
    if (!this.prepared) return;
    const { assignment, settings } = this.prepared;
    const signal = this.startOrder();
    this.stage?.close();
    try {
      const dropped = this.loaded?.settings.adapters?.filter(
        (earlier) => !settings.adapters?.some(({ fingerprint }) => fingerprint === earlier.fingerprint),
      );
      const loaded = this.host.executor.load(settings, this.host.choice.flops, this.loaded);
      this.loaded = loaded;
      await loaded.ready;
      for (const adapter of dropped ?? []) void removeAdapter(settings.cache, adapter);
      signal.throwIfAborted();
      this.stage = this.openStage(assignment, loaded);
      this.offerDirectCalls(assignment, loaded, this.stage);
      this.options.narrate(`holding layers ${formatLayers(settings.layers)} of ${this.introduction.servedName}`);
      this.uplink.send({ $case: "activated", value: assignment.epoch });
    } catch (error) {
      if (signal.aborted) return;
      this.fail(assignment.epoch, isOutOfMemory(error) ? Failure_Kind.MEMORY : Failure_Kind.LOAD, messageOf(error));
    }
  }

  async prefetch({ ranges }: Prefetch): Promise<void> {
    const { host, uplink } = this;
    const signal = this.startOrder();
    if (!this.options.prefetch) return;
    async function pause(): Promise<void> {
      while (host.executor.idleMs < IDLE_BEFORE_PREFETCH_MS) await sleep(host.clock, IDLE_BEFORE_PREFETCH_MS, signal);
    }
    try {
      const wanted = this.cache;
      const units = ranges.flatMap((range) => unitsOf(wanted.model.spec, checkRange(range, wanted)));
      const cache = withKeptUnits(wanted, units);
      await pause();
      await host.fetcher.fetch({ cache, route: uplink.routeTo(cache.model.manifest), units, signal, pause });
      this.options.narrate(
        `the layers that a neighbour's loss would need are on disk (${this.introduction.servedName})`,
      );
    } catch (error) {
      if (!signal.aborted) host.options.log(`could not fetch neighbours' layers ahead of need: ${messageOf(error)}`);
    }
  }

  async measure({ model, spareBytes }: Measure): Promise<void> {
    const { timer, options, hello } = this.host;
    const { servedName } = this.introduction;
    let times: LayerTimes | undefined;
    try {
      times = await timer.measure(this.served, spareBytes);
      options.onDevice(`${servedName} on ${hello.device}: ${describeTimes(times)}`);
    } catch (error) {
      options.log(`could not measure ${hello.device} on ${servedName}, so its speed is estimated: ${messageOf(error)}`);
    }
    this.uplink.send({ $case: "measured", value: { model, times } });
  }

  release(): void {
    this.stop();
    if (this.loaded) this.host.executor.unload(this.loaded);
    this.stage = undefined;
    this.loaded = undefined;
    this.tokenizer = undefined;
  }

  /** The gateway is gone. */
  close(): void {
    this.stop();
    if (this.loaded) this.host.executor.keep(this.loaded);
  }

  private stop(): void {
    this.order.abort();
    this.stage?.close();
  }

  private startOrder(): AbortSignal {
    this.order.abort();
    this.order = new AbortController();
    return this.order.signal;
  }

  private fail(epoch: number, kind: Failure_Kind, reason: string): void {
    this.uplink.send({ $case: "failed", value: { epoch, kind, reason } });
  }

  /** The manifest is read on first use, so that one which this node cannot read fails only its own model's orders. */
  private get served(): IntroducedModel {
    this.parsed ??= servedBy(this.introduction);
    return this.parsed;
  }

  private get cache(): LayerCache {
    const { options, choice } = this.host;
    return { ...this.served, cacheDir: options.cacheDir, kernels: DEVICES[choice.device.kind].kernels };
  }

  private openStage({ epoch, model, pages, next }: Assignment, loaded: LoadedLayers): Stage {
    const { executor, options } = this.host;
    const out = this.uplink.openOutlet(model, next, (reason) => this.fail(epoch, Failure_Kind.LINK, reason));
    this.training = new StageTraining(
      loaded.settings,
      executor,
      nodeLabel(options.name),
      "next" in out ? out.next : undefined,
    );
    return new Stage(epoch, loaded, {
      pages,
      out,
      training: this.training,
      onFailure: (reason) => {
        // Whatever broke may have spoiled the session, so the next epoch loads it afresh.
        this.host.executor.unload(loaded);
        this.fail(epoch, isOutOfMemory(reason) ? Failure_Kind.MEMORY : Failure_Kind.STEP, reason);
      },
    });
  }

  private offerDirectCalls({ pages }: Assignment, loaded: LoadedLayers, stage: Stage): void {
    const { manifest } = loaded.settings.cache.model;
    this.host.direct.offer({
      loaded,
      modelIds: [this.introduction.servedName, manifest.name],
      ringPages: pages,
      tokenizer: async () => (this.tokenizer ??= new Tokenizer(await this.uplink.readTokenizer(manifest))),
      encodeTile: (pixels) => this.uplink.encodeTile(this.introduction.servedName, pixels),
      onSpoiled: (reason) => {
        this.host.executor.unload(loaded);
        stage.fail(reason);
      },
    });
  }
}
