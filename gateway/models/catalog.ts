// Which models a gateway serves: their names, the default, and loading and unloading them while it runs.
import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Capability } from "../../shared/model/capabilities.js";
import type { ModelCard } from "../../shared/model-view.js";
import { shuttingDown } from "../shutting-down.js";
import { Entry, noNodes } from "./entry.js";
import { EntryList } from "./entry-list.js";
import { progressOf } from "./load-progress.js";
import { checkAgrees, listingFor, locate } from "./load-request.js";
import { nameOf, namesOf } from "./reference.js";
import type { ServedModel, ServingOptions } from "./served-model.js";
import { type Listing, type LoadRequest, MAX_MODELS, type Settings } from "./settings.js";
import { StateFile } from "./state-file.js";

/** How long the start waits for the models after the default. Slower ones go on opening while the gateway serves. */
const START_PATIENCE_MS = 10_000;

interface CatalogEvents {
  /** Neither is emitted for an adapter. */
  added: [model: ServedModel];
  removed: [model: ServedModel];
  /** Some model's card may have changed. */
  change: [];
  /** For people. */
  notice: [text: string];
  warning: [text: string];
}

export interface CatalogOptions extends ServingOptions {
  /** The models of the command line and the config file: at least one, with no name used twice. */
  readonly listed: readonly Listing[];
  readonly stateDir?: string;
}

export class Catalog extends EventEmitter<CatalogEvents> {
  isDraining = false;
  private readonly entries = new EntryList();
  private readonly stateFile: StateFile | undefined;
  private readonly oneWriteAtATime = pLimit(1);

  constructor(private readonly options: CatalogOptions) {
    super();
    const { stateDir, listed } = options;
    this.stateFile = stateDir === undefined ? undefined : new StateFile(stateDir, listed);
  }

  /** The first model that takes requests. Once `start` has resolved, there always is one. */
  get default(): ServedModel {
    const model = this.entries.default?.served;
    if (!model) throw new Error("the catalog has not been started");
    return model;
  }

  /** Every model and adapter that is open, including those being loaded or unloaded. The default comes first. */
  get opened(): ServedModel[] {
    return this.entries.visible.flatMap(({ served }) => served ?? []);
  }

  /** `opened` without the adapters: the models that have a queue and a deployment of their own. */
  get served(): ServedModel[] {
    return this.opened.filter(({ adapter }) => !adapter);
  }

  /** Whether some model is ready, and every other is ready, is swapped out or has failed. */
  get isSettled(): boolean {
    const isAnyLive = this.served.some(({ deployment }) => deployment.isLive);
    return isAnyLive && this.entries.all.every((entry) => entry.isSettled || !entry.isKept);
  }

  /** Whether the default is the first listed model, and not one that the state file put in its place. */
  get defaultIsListedFirst(): boolean {
    return this.entries.default?.listing === this.options.listed[0];
  }

  /** The first model that takes requests and has this capability. */
  firstFor(capability: Capability): ServedModel | undefined {
    return this.entries.all.find(({ available }) => available?.capabilities.includes(capability))?.available;
  }

  cards(): ModelCard[] {
    return this.entries.visible.map(({ card }) => card);
  }

  has(name: string): boolean {
    return this.entries.find(name) !== undefined;
  }

  cardOf(name: string): ModelCard {
    return this.entries.named(name).card;
  }

  /** The model for a request. An unload waits until `until` aborts. */
  use(name: string | null | undefined, until: AbortSignal): ServedModel {
    const entry = this.entries.named(name || this.default.name);
    if (entry.unloading) throw this.entries.notFound(name);
    const model = entry.available;
    if (!model) {
      const { state, reason } = entry.card;
      const message = `The model ${quote(entry.name)} ${state === "failed" ? "failed" : "is not loaded yet"}: ${reason}.`;
      throw new RingletError("unavailable", message, { param: "model", code: "model_unavailable" });
    }
    entry.hold(until);
    return model;
  }

  /** Opens the listed and the remembered models. Only a failure of the first listed one, as the default, is thrown. */
  async start(): Promise<void> {
    const { listed } = this.options;
    const { models, displaced } = (await this.stateFile?.read()) ?? { models: listed, displaced: [] };
    const entries = models.map((listing) => this.add(listing, true));
    const patience = new AbortController();
    let deadline: Promise<unknown> | undefined;
    // One at a time, because the cluster gives memory to models in the order in which they come.
    for (const entry of entries) {
      if (this.entries.default) deadline ??= sleep(START_PATIENCE_MS, undefined, patience).catch(() => {});
      const opened = entry.open();
      if (!deadline && entry.listing === listed[0]) await opened;
      else await Promise.race([opened.catch(() => {}), ...(deadline ? [deadline] : [])]);
    }
    patience.abort();
    if (!this.entries.default) await this.fallBackToListed();
    for (const { settings } of displaced) {
      const why = `its name is taken by a listed model, or there are ${MAX_MODELS} already`;
      this.emit("warning", `${nameOf(settings)}, which was loaded earlier, is forgotten: ${why}`);
    }
  }

  /** Writes down what `start` found. Call it once the gateway is sure to run, since another may be using the file. */
  recordStart(): Promise<void> {
    return this.save();
  }

  /** Yields the model's card as it changes, and last when it is ready. The load goes on whether or not it is read. */
  load(request: LoadRequest, { mayNameFolder }: { mayNameFolder: boolean }): AsyncIterable<ModelCard> {
    if (this.isDraining) throw shuttingDown();
    const { listed, fallbacks, cluster } = this.options;
    const { stream: _stream, ...given } = request;
    const asked = locate(given, [...this.entries.all.map(({ listing }) => listing), ...listed], mayNameFolder);
    const name = nameOf(asked);
    const existing = this.entries.find(name);
    if (existing?.unloading) {
      const message = `${quote(name)} is being unloaded; load it again when its last requests have finished`;
      throw new RingletError("unavailable", message, { code: "model_unloading" });
    }
    const listing = existing?.listing ?? listingFor(asked, listed);
    if (existing) checkAgrees(asked, existing, fallbacks);
    else this.entries.checkRoomFor(listing.settings);
    if (cluster.members.length === 0) throw noNodes(name);

    const entry = existing ?? this.add(listing, false);
    entry.loading ??= this.bringUp(entry).finally(() => (entry.loading = undefined));
    entry.loading.catch(() => {});
    return progressOf(entry, entry.loading);
  }

  /** Throws if `replace` would find no room for the adapter. */
  checkRoomToReplace(settings: Settings): void {
    if (!this.has(nameOf(settings))) this.entries.checkRoomFor(settings);
  }

  /** Loads an adapter. An earlier one of that name serves until it is ready, and passes on its aliases and defaults. */
  async replace(settings: Settings): Promise<void> {
    if (this.isDraining) throw shuttingDown();
    this.checkRoomToReplace(settings);
    const old = this.entries.find(nameOf(settings));
    const entry = this.add({ settings: { ...old?.listing.settings, ...settings } }, false);
    entry.loading = this.bringUp(entry, old).finally(() => (entry.loading = undefined));
    await entry.loading;
  }

  /** Refuses new requests for the model at once, and resolves when those in progress have ended. */
  async unload(name: string): Promise<ModelCard["id"]> {
    if (this.isDraining) throw shuttingDown();
    const entry = this.entries.named(name);
    const adapters = this.entries.all.filter(({ served }) => served?.adapter?.base === entry.name);
    if (adapters.length > 0) {
      const message = `${quote(entry.name)} is the base of ${adapters.map((each) => quote(each.name)).join(", ")}; unload its adapters first`;
      throw new RingletError("precondition", message, { param: "model", code: "model_has_adapters" });
    }
    if (entry === this.entries.default) this.entries.prepareSuccessorTo(entry);
    entry.unloading ??= this.takeDown(entry);
    await entry.unloading;
    return entry.name;
  }

  /** Fails the loads in progress, and refuses further loads and unloads. */
  stopLoading(): void {
    this.isDraining = true;
    for (const entry of this.entries.all) entry.cancel(shuttingDown());
  }

  async close(): Promise<void> {
    this.stopLoading();
    await Promise.all(this.entries.all.map((entry) => entry.close()));
    await this.oneWriteAtATime(() => {});
  }

  private add(listing: Listing, isKept: boolean): Entry {
    const earlier = this.entries.all;
    const entry = new Entry(listing, isKept, this.options, async () => {
      await Promise.all(earlier.map((each) => each.untilOpened()));
      return this.entries.all.flatMap(({ available }) => (available && !available.adapter ? available : []));
    });
    entry.on("opened", (model) => model.adapter || this.emit("added", model));
    entry.on("closed", (model) => model.adapter || this.emit("removed", model));
    entry.on("change", () => this.emit("change"));
    entry.on("problem", (reason) => {
      // A load tells its caller, and whoever starts the gateway watches the first listed model.
      const isWatched = listing === this.options.listed[0] && entry === (this.entries.default ?? entry);
      if (!entry.loading && !isWatched) this.emit("warning", `${entry.name} is not being served: ${reason}`);
    });
    this.entries.add(entry);
    return entry;
  }

  /** For a start at which nothing that the state file names could be opened. */
  private async fallBackToListed(): Promise<void> {
    const [first] = this.options.listed;
    const taken = namesOf(first.settings);
    for (const entry of this.entries.all)
      if (entry.names.some((name) => taken.includes(name))) this.entries.remove(entry);
    await this.add(first, true).open();
  }

  private async bringUp(entry: Entry, replaced?: Entry): Promise<ModelCard> {
    try {
      const { release } = await entry.bringUp();
      try {
        if (!entry.isKept) await this.save(entry, replaced);
        if (entry.unloading) throw cancelled(entry);
        return entry.card;
      } finally {
        release();
      }
    } catch (error) {
      if (!entry.isKept && !entry.unloading) await this.remove(entry);
      throw error;
    }
  }

  private async takeDown(entry: Entry): Promise<void> {
    try {
      // A first load may be writing the model down just now.
      if (entry.isKept || this.oneWriteAtATime.activeCount > 0) await this.save();
    } catch (error) {
      if (entry.isKept) {
        entry.unloading = undefined;
        throw error;
      }
    }
    await this.retire(entry);
    this.emit("notice", `unloaded ${entry.name}`);
  }

  private async retire(entry: Entry): Promise<void> {
    entry.cancel(cancelled(entry));
    await entry.untilUnused();
    await this.remove(entry);
  }

  private async remove(entry: Entry): Promise<void> {
    await entry.close();
    this.entries.remove(entry);
    if (entry.served && !entry.served.adapter) this.emit("removed", entry.served);
    this.emit("change");
  }

  /** `newcomer` is kept, and takes the place of `replaced`, only once it is on disk. */
  private save(newcomer?: Entry, replaced?: Entry): Promise<void> {
    return this.oneWriteAtATime(async () => {
      const staying = this.entries.all.filter((entry) => (entry.isKept || entry === newcomer) && !entry.unloading);
      await this.stateFile?.write(staying.flatMap((entry) => (entry === replaced ? [] : entry.listing)));
      if (!newcomer || newcomer.unloading) return;
      newcomer.isKept = true;
      if (replaced) replaced.unloading ??= this.retire(replaced);
      this.emit("notice", `loaded ${newcomer.name}`);
    });
  }
}

function cancelled({ name }: Entry): RingletError {
  return new RingletError("precondition", `${quote(name)} was unloaded while it was loading`, {
    code: "load_cancelled",
  });
}
