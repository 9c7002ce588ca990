import { DEVICES } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import {
  type Assignment,
  Failure_Kind,
  type Introduction,
  type Measure,
  type Peer,
  type Prefetch,
  type TensorGroup,
} from "../../shared/generated/ring_service.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";
import { formatPortion } from "../../shared/model/portion.js";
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
import { Stage, type StageOptions } from "../stage/stage.js";
import { StageTraining } from "../training/stage-training.js";
import { fetchAdapter, removeAdapter } from "../weights/adapter-files.js";
import { withKeptUnits } from "../weights/kept-units.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { adaptersOf, checkRange, sliced } from "./assignment.js";
import { measure } from "./measure.js";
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

/** Carries out a gateway's orders about one model. Each order cancels the one before it. */
export class HostedModel {
  stage: Stage | undefined;
  /** The training runs of `stage`'s epoch. */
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
    const { epoch, model, group, pages, pageTokens, contextTokens = this.introduction.contextTokens } = assignment;
    const { sampledVocabulary, isDraft } = this.introduction;
    const signal = this.startOrder();
    function onProgress(doneBytes: number, totalBytes: number): void {
      if (!signal.aborted) uplink.send({ $case: "progress", value: { model, doneBytes, totalBytes } });
    }
    if (!(await this.checkLinks(assignment, signal))) return;
    try {
      const wanted = sliced(this.cache, group);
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
      const settings = { cache, layers, adapters, contextTokens, sampledVocabulary, isDraft, ...pool, ...compute };
      this.prepared = { assignment, settings };
      uplink.send({ $case: "prepared", value: epoch });
    } catch (error) {
      if (!signal.aborted) this.fail(epoch, Failure_Kind.LOAD, messageOf(error));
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
      if (!assignment.group?.rank) this.offerDirectCalls(assignment, loaded, this.stage);
      const { slice } = settings.cache.model.spec;
      const share = slice ? `slice ${formatPortion(slice)} of ` : "";
      this.options.narrate(
        `holding ${share}layers ${formatLayers(settings.layers)} of ${this.introduction.servedName}`,
      );
      this.uplink.send({ $case: "activated", value: assignment.epoch });
    } catch (error) {
      if (signal.aborted) return;
      this.fail(assignment.epoch, isOutOfMemory(error) ? Failure_Kind.MEMORY : Failure_Kind.LOAD, messageOf(error));
    }
  }

  async prefetch({ ranges, slices }: Prefetch): Promise<void> {
    const { host, uplink } = this;
    const signal = this.startOrder();
    if (!this.options.prefetch) return;
    async function pause(): Promise<void> {
      while (host.executor.idleMs < IDLE_BEFORE_PREFETCH_MS) await sleep(host.clock, IDLE_BEFORE_PREFETCH_MS, signal);
    }
    async function fetch(wanted: LayerCache, layers: readonly (LayerRange | undefined)[]): Promise<void> {
      const units = layers.flatMap((range) => unitsOf(wanted.model.spec, checkRange(range, wanted)));
      const cache = withKeptUnits(wanted, units);
      await pause();
      await host.fetcher.fetch({ cache, route: uplink.routeTo(cache.model.manifest), units, signal, pause });
    }
    try {
      await fetch(this.cache, ranges);
      for (const slice of slices) await fetch(sliced(this.cache, slice), [slice.layers]);
      this.options.narrate(
        `the layers that a neighbour's loss would need are on disk (${this.introduction.servedName})`,
      );
    } catch (error) {
      if (!signal.aborted) host.options.log(`could not fetch neighbours' layers ahead of need: ${messageOf(error)}`);
    }
  }

  async measure(order: Measure): Promise<void> {
    const { host, uplink } = this;
    uplink.send({
      $case: "measured",
      value: await measure(host, uplink, this.introduction.servedName, () => this.served, order),
    });
  }

  release(): void {
    this.stop();
    if (this.loaded) this.host.executor.unload(this.loaded);
    this.stage = undefined;
    this.loaded = undefined;
    this.tokenizer = undefined;
  }

  /** The gateway is gone. The layers stay loaded, in case the next one asks for the same. */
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

  private fail(epoch: number, kind: Failure_Kind, reason: string, peer?: string): void {
    this.uplink.send({ $case: "failed", value: { epoch, kind, reason, peer } });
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

  /** Links to the next node, and to the rest of a group. Returns false, and tells the gateway, if one does not work. */
  private async checkLinks({ epoch, next, group }: Assignment, signal: AbortSignal): Promise<boolean> {
    const others = group?.members.filter((_, rank) => rank !== group.rank) ?? [];
    for (const peer of next ? [next, ...others] : others) {
      try {
        await this.uplink.checkNext(peer);
      } catch (error) {
        if (!signal.aborted) this.fail(epoch, Failure_Kind.LINK, messageOf(error), peer === next ? undefined : peer.id);
        return false;
      }
    }
    return true;
  }

  private openGroup(epoch: number, { members, rank }: TensorGroup): StageOptions["group"] {
    const { uplink, host } = this;
    const others = members.filter((_, at) => at !== rank);
    const onSilent = (peer: Peer, reason: string): void => {
      // A step that is waiting for the peer holds this node's device.
      if (this.stage?.epoch === epoch) this.stage.close();
      this.fail(epoch, Failure_Kind.LINK, reason, peer.id);
    };
    const watches = others.map((peer) => uplink.watchMember(peer, (reason) => onSilent(peer, reason)));
    const addresses = members.map((peer) => uplink.addressOf(peer));
    return {
      setup: { epoch, rank, addresses, security: host.options.security },
      onBroken: (reason) => this.fail(epoch, Failure_Kind.LINK, reason, others.length === 1 ? others[0].id : ""),
      close() {
        for (const watch of watches) watch.close();
      },
    };
  }

  private openStage({ epoch, model, pages, next, group }: Assignment, loaded: LoadedLayers): Stage {
    const { executor, options } = this.host;
    const onBroken = (reason: string): void => this.fail(epoch, Failure_Kind.LINK, reason);
    const out = group?.rank ? undefined : this.uplink.openOutlet(model, next, onBroken);
    const nextNode = out && "next" in out ? out.next : undefined;
    this.training = group ? undefined : new StageTraining(loaded.settings, executor, nodeLabel(options.name), nextNode);
    return new Stage(epoch, loaded, {
      pages,
      out,
      group: group && this.openGroup(epoch, group),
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
