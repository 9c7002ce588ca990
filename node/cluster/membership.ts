import { setTimeout as sleep } from "node:timers/promises";
import { invalid, messageOf } from "../../shared/errors.js";
import { type Assignment, Failure_Kind, type JoinResponse, type Welcome } from "../../shared/generated/ring_service.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { servedBy } from "../../shared/wire/served-model.js";
import { isOutOfMemory } from "../devices/faults.js";
import type { Host } from "../host.js";
import { Stage } from "../stage/stage.js";
import type { LayerCache } from "../weights/layer-cache.js";
import type { Uplink } from "./uplink.js";

const IDLE_BEFORE_PREFETCH_MS = 500;

type Plan = Assignment & { readonly layers: LayerRange };

export interface MembershipOptions {
  readonly prefetch: boolean;
  readonly narrate: (message: string) => void;
  readonly onReleased: () => void;
}

/** Carries out one gateway's orders, from its welcome until the connection ends. */
export class Membership {
  readonly id: string;
  stage: Stage | undefined;
  private readonly cache: LayerCache;
  private prepared: Plan | undefined;
  /** Each order cancels the one before it. */
  private order = new AbortController();
  private tokenizer: Tokenizer | undefined;

  constructor(
    private readonly host: Host,
    private readonly uplink: Uplink,
    private readonly welcome: Welcome,
    private readonly options: MembershipOptions,
  ) {
    this.cache = { ...servedBy(welcome), cacheDir: host.options.cacheDir, kernels: host.traits.kernels };
    this.id = welcome.nodeId;
  }

  obey(message: JoinResponse["message"]): void {
    this.order.abort();
    this.order = new AbortController();
    const { signal } = this.order;
    if (message?.$case === "prepare") void this.prepare(message.value, signal);
    else if (message?.$case === "activate") void this.activate(message.value, signal);
    else if (message?.$case === "prefetch") void this.prefetch(message.value.ranges, signal);
    else if (message?.$case === "release") this.release();
  }

  /** The layers stay loaded, since a restarted gateway is likely to ask for the same ones. */
  close(): void {
    this.order.abort();
    this.stage?.close();
  }

  private fail(epoch: number, kind: Failure_Kind, reason: string): void {
    this.uplink.send({ $case: "failed", value: { epoch, kind, reason } });
  }

  private checkRange(range: LayerRange | undefined): LayerRange {
    if (range && range.start < range.end && range.end <= this.cache.model.spec.layers) return range;
    throw invalid("the gateway assigned layers that the model does not have");
  }

  /** Leaves the current epoch running. */
  private async prepare(assignment: Assignment, signal: AbortSignal): Promise<void> {
    const { cache, uplink } = this;
    let kind: Failure_Kind = Failure_Kind.LINK;
    try {
      if (assignment.next) await uplink.checkNext(assignment.next);
      kind = Failure_Kind.LOAD;
      const layers = this.checkRange(assignment.layers);
      const onProgress = (done_bytes: number, total_bytes: number): void => {
        if (!signal.aborted) uplink.report({ type: "download_progress", done_bytes, total_bytes });
      };
      await this.host.stocker.stock({
        cache,
        route: uplink.route,
        units: unitsOf(cache.model.spec, layers),
        signal,
        onProgress,
      });
      signal.throwIfAborted();
      this.prepared = { ...assignment, layers };
      this.uplink.send({ $case: "prepared", value: assignment.epoch });
    } catch (error) {
      if (!signal.aborted) this.fail(assignment.epoch, kind, messageOf(error));
    }
  }

  private async activate(epoch: number, signal: AbortSignal): Promise<void> {
    const { host, cache, welcome, prepared: plan } = this;
    this.stage?.close();
    try {
      if (plan?.epoch !== epoch) throw new Error(`epoch ${epoch} was never prepared`);
      const { layers, pages, pageTokens } = plan;
      const { contextTokens, sampledVocabulary, servedName } = welcome;
      const firstPage = 1 + pages;
      const allPages = firstPage + pagesFor(DIRECT_CALL_TOKENS, pageTokens);
      const wanted = { cache, layers, contextTokens, sampledVocabulary, pageTokens, pages: allPages };
      if (!host.executor.holds(wanted)) host.direct.hold(undefined);
      const settings = await host.executor.load(wanted);
      signal.throwIfAborted();
      const modelIds = [servedName, cache.model.manifest.name];
      const onSpoiled = (reason: string): void => {
        this.unload();
        this.stage?.fail(reason);
      };
      host.direct.hold({ settings, modelIds, firstPage, onSpoiled, tokenizer: () => this.loadTokenizer() });
      this.stage = this.openStage(plan);
      this.options.narrate(`holding layers ${formatLayers(layers)} of ${servedName}`);
      this.uplink.send({ $case: "activated", value: epoch });
    } catch (error) {
      if (!signal.aborted)
        this.fail(epoch, isOutOfMemory(error) ? Failure_Kind.MEMORY : Failure_Kind.LOAD, messageOf(error));
    }
  }

  private openStage(plan: Plan): Stage {
    const { epoch, layers, pages, pageTokens } = plan;
    const { vocabulary, hidden } = this.cache.model.spec;
    const onBroken = (reason: string): void => this.fail(epoch, Failure_Kind.LINK, reason);
    return new Stage(this.host, {
      epoch,
      bounds: { pages, pageTokens, vocabulary, contextTokens: this.welcome.contextTokens },
      first: layers.start === 0,
      hiddenSize: hidden,
      out: this.uplink.openOutlet(plan.next, onBroken),
      onFailure: (reason) => {
        // Whatever broke may have spoiled the session, so the next epoch loads it afresh.
        this.unload();
        this.fail(epoch, isOutOfMemory(reason) ? Failure_Kind.MEMORY : Failure_Kind.STEP, reason);
      },
    });
  }

  private async prefetch(ranges: readonly LayerRange[], signal: AbortSignal): Promise<void> {
    if (!this.options.prefetch) return;
    const { cache, uplink, host } = this;
    async function pause(): Promise<void> {
      while (host.executor.idleMs < IDLE_BEFORE_PREFETCH_MS)
        await sleep(IDLE_BEFORE_PREFETCH_MS, undefined, { signal });
    }
    try {
      const units = ranges.flatMap((range) => unitsOf(cache.model.spec, this.checkRange(range)));
      await pause();
      await host.stocker.stock({ cache, route: uplink.route, units, signal, pause });
      this.options.narrate("the layers that a neighbour's loss would need are on disk");
    } catch (error) {
      if (!signal.aborted) host.options.log(`could not fetch neighbours' layers ahead of need: ${messageOf(error)}`);
    }
  }

  private release(): void {
    this.stage?.close();
    this.unload();
    this.options.onReleased();
  }

  private unload(): void {
    this.host.direct.hold(undefined);
    this.host.executor.unload().catch((error) => this.host.options.log(messageOf(error)));
  }

  private async loadTokenizer(): Promise<Tokenizer> {
    this.tokenizer ??= new Tokenizer(await this.uplink.readTokenizer(this.cache.model.manifest));
    return this.tokenizer;
  }
}
