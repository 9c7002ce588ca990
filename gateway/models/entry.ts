// One name in the catalog, from before its model is opened until its last request has ended.
import { EventEmitter, once } from "node:events";
import { messageOf, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { ModelCard } from "../../shared/model-view.js";
import { NO_ROOM_FOR_ADAPTER } from "../adapters/adapter-set.js";
import { openListing } from "./open-listing.js";
import { nameOf, namesOf } from "./reference.js";
import type { Bases } from "./served-adapter.js";
import { replicaShortfall, type ServedModel, type ServingOptions } from "./served-model.js";
import type { Listing } from "./settings.js";

interface EntryEvents {
  opened: [model: ServedModel];
  closed: [model: ServedModel];
  /** It could not be opened, does not fit, or a node could not load it. */
  problem: [reason: string];
  change: [];
  unused: [];
}

export class Entry extends EventEmitter<EntryEvents> {
  readonly name: string;
  /** The name, and then the aliases. */
  readonly names: readonly string[];
  /** Undefined until the model has been opened. */
  served: ServedModel | undefined;
  /** The load in progress, which every caller that asks for this model shares. */
  loading: Promise<ModelCard> | undefined;
  unloading: Promise<void> | undefined;
  private opening: Promise<ServedModel> | undefined;
  private problem: string | undefined;
  private wasUnloadable = false;
  private hasServed = false;
  private users = 0;
  /** Needed because an adapter's deployment is its base's, which outlives the entry. */
  private stopListening: (() => void) | undefined;
  private readonly ended = new AbortController();

  /** `isKept` is false for a model on its first load, which takes no requests and goes again if that load fails. */
  constructor(
    readonly listing: Listing,
    public isKept: boolean,
    private readonly options: ServingOptions,
    private readonly bases: Bases,
  ) {
    super();
    this.name = nameOf(listing.settings);
    this.names = namesOf(listing.settings);
  }

  /** The model, if it takes new requests. */
  get available(): ServedModel | undefined {
    const hasFailed = this.served?.adapter && this.status.state === "failed";
    return this.isKept && !this.unloading && !hasFailed ? this.served : undefined;
  }

  /** Whether there is nothing to wait for: it is ready on all its replicas, is swapped out, or has failed. */
  get isSettled(): boolean {
    const { state } = this.status;
    if (state === "ready" && this.served?.draft?.deployment.status.state === "loading") return false;
    if (state === "ready") return !this.served?.deployment.rings.some((ring) => ring.plan && !ring.isLive);
    return state === "swapped" || state === "failed" || (state !== "loading" && this.problem !== undefined);
  }

  get card(): ModelCard {
    const { served } = this;
    const { aliases = [], pinned = false } = this.listing.settings;
    const known = { id: this.name, aliases, pinned, ...this.status };
    if (!served) return { ...known, recommended_sampling: {} };
    const { download, rings, advice } = served.deployment;
    return {
      ...known,
      root: served.root,
      parent: served.adapter?.base,
      download: download && { done_bytes: download.doneBytes, total_bytes: download.totalBytes },
      quant: served.quant,
      quantisation: served.checkpoint.manifest.quantisation,
      max_model_len: served.text.contextTokens,
      capabilities: [...served.capabilities],
      chat: served.text.chatTemplate !== undefined && served.capabilities.includes("completion"),
      replicas: { wanted: served.replicas, ready: rings.filter((ring) => ring.isLive).length },
      advice: replicaShortfall(served) ?? advice,
      recommended_sampling: served.recommended,
    };
  }

  private get status(): Pick<ModelCard, "state" | "reason"> {
    if (this.unloading) return { state: "unloading", reason: "its last requests are finishing" };
    if (!this.served && this.problem && !this.opening) return { state: "failed", reason: this.problem };
    if (!this.served) return { state: "loading", reason: "the gateway is opening the model" };
    const { deployment, adapter } = this.served;
    if (deployment.adapters.leavesOut(adapter?.fingerprint)) return { state: "failed", reason: NO_ROOM_FOR_ADAPTER };
    const { state, reason } = deployment.status;
    if (state === "ready" && !deployment.serves(adapter?.fingerprint)) {
      if (this.problem) return { state: "failed", reason: this.problem };
      return { state: "loading", reason: "the nodes are loading the adapter" };
    }
    if (state === "ready" && !this.isKept) return { state: "loading", reason: "the gateway is recording the model" };
    return { state, reason: reason || undefined };
  }

  /** Keeps the model from being closed until `until` aborts. */
  hold(until: AbortSignal): void {
    if (until.aborted) return;
    this.users++;
    until.addEventListener("abort", () => {
      if (--this.users === 0) this.emit("unused");
    });
  }

  open(): Promise<ServedModel> {
    this.opening ??= this.openAnew().finally(() => {
      this.opening = undefined;
      this.emit("change");
    });
    return this.opening;
  }

  /** Resolves once the model serves, evicting idle models if it must. The caller then calls `release`. */
  async bringUp(): Promise<{ release: () => void }> {
    // A model that no node could load is read again, since its files may have been put right.
    const isBroken = this.wasUnloadable && !this.hasServed && this.users === 0;
    const served = await (this.opening ?? (this.served && !isBroken ? this.served : this.open()));
    const release = served.deployment.claim();
    try {
      await this.untilLive(served);
      return { release };
    } catch (error) {
      release();
      throw error;
    }
  }

  /** Fails the load in progress, if there is one, with `reason`. */
  cancel(reason: RingletError): void {
    this.ended.abort(reason);
  }

  async untilOpened(): Promise<void> {
    await Promise.allSettled([this.opening]);
  }

  async untilUnused(): Promise<void> {
    if (this.users > 0) await once(this, "unused");
  }

  /** Call `cancel` first. */
  async close(): Promise<void> {
    await this.untilOpened();
    this.stopListening?.();
    await this.served?.close();
  }

  private async openAnew(): Promise<ServedModel> {
    const { signal } = this.ended;
    const served = await openListing(this.listing, this.options, this.bases, signal).catch((error) => {
      signal.throwIfAborted();
      this.noteProblem(messageOf(error));
      throw error;
    });
    const earlier = this.served;
    this.served = served;
    this.problem = undefined;
    this.wasUnloadable = false;
    this.listenTo(served);
    if (earlier) this.emit("closed", earlier);
    this.emit("opened", served);
    await earlier?.close();
    return served;
  }

  private listenTo({ deployment, adapter }: ServedModel): void {
    const onUnloadable = (_node: string, reason: string): void => {
      this.wasUnloadable = true;
      this.noteProblem(reason);
    };
    const onUnfit = (reason: string): void => this.noteProblem(reason);
    const onCrowded = (): void => {
      if (deployment.adapters.leavesOut(adapter?.fingerprint)) this.noteProblem(NO_ROOM_FOR_ADAPTER);
    };
    const onChange = (): void => void this.emit("change");
    const onLive = (): void => {
      if (deployment.adapters.leavesOut(adapter?.fingerprint)) return;
      this.hasServed = true;
      this.problem = undefined;
      this.emit("change");
    };
    this.stopListening?.();
    deployment.on("unloadable", onUnloadable).on("unfit", onUnfit).on("crowded", onCrowded);
    deployment.on("change", onChange).on("live", onLive);
    this.stopListening = () => {
      deployment.off("unloadable", onUnloadable).off("unfit", onUnfit).off("crowded", onCrowded);
      deployment.off("change", onChange).off("live", onLive);
    };
  }

  private noteProblem(reason: string): void {
    const isNews = this.problem === undefined;
    this.problem = reason;
    if (isNews && !this.hasServed) this.emit("problem", reason);
    this.emit("change");
  }

  private async untilLive({ deployment, adapter }: ServedModel): Promise<void> {
    const { signal } = this.ended;
    let stopListening = (): void => {};
    await new Promise<void>((resolve, reject) => {
      const refuse = (reason: string, code: string): void =>
        reject(new RingletError("precondition", `cannot load ${quote(this.name)}: ${reason}`, { code }));
      const onUnfit = (reason: string): void => refuse(reason, "model_does_not_fit");
      const onUnloadable = (_node: string, reason: string): void => refuse(reason, "model_not_loadable");
      const check = (): void => {
        if (signal.aborted) reject(signal.reason);
        else if (deployment.adapters.leavesOut(adapter?.fingerprint)) onUnfit(NO_ROOM_FOR_ADAPTER);
        else if (deployment.serves(adapter?.fingerprint)) resolve();
        else if (this.options.cluster.members.length === 0) reject(noNodes(this.name));
      };
      deployment
        .on("change", check)
        .on("live", check)
        .on("crowded", check)
        .on("unfit", onUnfit)
        .on("unloadable", onUnloadable);
      signal.addEventListener("abort", check);
      stopListening = () => {
        deployment
          .off("change", check)
          .off("live", check)
          .off("crowded", check)
          .off("unfit", onUnfit)
          .off("unloadable", onUnloadable);
        signal.removeEventListener("abort", check);
      };
      check();
    }).finally(() => stopListening());
  }
}

export function noNodes(name: string): RingletError {
  const message = `cannot load ${quote(name)}: the gateway has no nodes; start one with "ringlet node", then load it again`;
  return new RingletError("unavailable", message, { code: "no_nodes" });
}
