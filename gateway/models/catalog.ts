// Which models a gateway serves: their names, the default, and loading and unloading them while it runs.
import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import { invalid, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Capability } from "../../shared/model/capabilities.js";
import type { ModelCard } from "../../shared/model-view.js";
import { Entry, noNodes } from "./entry.js";
import { checkAgrees, listingFor, locate } from "./load-request.js";
import { nameOf, namesOf } from "./reference.js";
import type { ServedModel, ServingOptions } from "./served-model.js";
import { type Listing, type LoadRequest, MAX_MODELS, type Settings } from "./settings.js";
import { StateFile } from "./state-file.js";

/** How long the start waits for the models after the default. Slower ones go on opening while the gateway serves. */
const START_PATIENCE_MS = 10_000;
const PROGRESS_INTERVAL_MS = 100;

interface CatalogEvents {
  /** These two leave out adapters. */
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

function shuttingDown(): RingletError {
  return new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
}

export class Catalog extends EventEmitter<CatalogEvents> {
  isDraining = false;
  private entries: Entry[] = [];
  private readonly stateFile: StateFile | undefined;
  private readonly oneWriteAtATime = pLimit(1);

  constructor(private readonly options: CatalogOptions) {
    super();
    const { stateDir, listed } = options;
    this.stateFile = stateDir === undefined ? undefined : new StateFile(stateDir, listed);
  }

  /** The first model that takes requests. Once `start` has resolved, there always is one. */
  get default(): ServedModel {
    const model = this.defaultEntry?.served;
    if (!model) throw new Error("the catalog has not been started");
    return model;
  }

  /** Every model and adapter that is open, including those being loaded or unloaded. The default comes first. */
  get opened(): ServedModel[] {
    return this.ordered.flatMap(({ served }) => served ?? []);
  }

  /** Those of them that are no adapter, and so have a queue and a place of their own. */
  get served(): ServedModel[] {
    return this.opened.filter(({ adapter }) => !adapter);
  }

  /** Whether some model is ready, and every other is ready, is swapped out or has failed. */
  get isSettled(): boolean {
    const isAnyLive = this.served.some(({ deployment }) => deployment.isLive);
    return isAnyLive && this.entries.every((entry) => entry.isSettled || !entry.isKept);
  }

  /** Whether the default is the first listed model, and not one that the state file put in its place. */
  get defaultIsListedFirst(): boolean {
    return this.defaultEntry?.listing === this.options.listed[0];
  }

  /** The first model that takes requests and has this capability. */
  firstFor(capability: Capability): ServedModel | undefined {
    return this.entries.find(({ available }) => available?.capabilities.includes(capability))?.available;
  }

  cards(): ModelCard[] {
    return this.ordered.map(({ card }) => card);
  }

  has(name: string): boolean {
    return this.find(name) !== undefined;
  }

  cardOf(name: string): ModelCard {
    return this.entryNamed(name).card;
  }

  /** The model for a request. An unload waits until `until` aborts. */
  use(name: string | null | undefined, until: AbortSignal): ServedModel {
    const entry = this.entryNamed(name || this.default.name);
    if (entry.unloading) throw this.notFound(name);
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
      if (this.defaultEntry) deadline ??= sleep(START_PATIENCE_MS, undefined, patience).catch(() => {});
      const opened = entry.open();
      if (!deadline && entry.listing === listed[0]) await opened;
      else await Promise.race([opened.catch(() => {}), ...(deadline ? [deadline] : [])]);
    }
    patience.abort();
    if (!this.defaultEntry) await this.fallBackToListed();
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
    const asked = locate(given, [...this.entries.map(({ listing }) => listing), ...listed], mayNameFolder);
    const name = nameOf(asked);
    const existing = this.find(name);
    if (existing?.unloading) {
      const message = `${quote(name)} is being unloaded; load it again when its last requests have finished`;
      throw new RingletError("unavailable", message, { code: "model_unloading" });
    }
    const listing = existing?.listing ?? listingFor(asked, listed);
    if (existing) checkAgrees(asked, existing, fallbacks);
    else this.checkRoomFor(listing);
    if (cluster.members.length === 0) throw noNodes(name);

    const entry = existing ?? this.add(listing, false);
    entry.loading ??= this.bringUp(entry).finally(() => (entry.loading = undefined));
    entry.loading.catch(() => {});
    return progressOf(entry, entry.loading);
  }

  /** Loads an adapter. One that has its name serves until the new one does, and leaves it its aliases and defaults. */
  async replace(settings: Settings): Promise<void> {
    if (this.isDraining) throw shuttingDown();
    const old = this.find(nameOf(settings));
    if (!old) this.checkRoomFor({ settings });
    const entry = this.add({ settings: { ...old?.listing.settings, ...settings } }, false);
    entry.loading = this.bringUp(entry, old).finally(() => (entry.loading = undefined));
    await entry.loading;
  }

  /** Refuses new requests for the model at once, and resolves when those in progress have ended. */
  async unload(name: string): Promise<ModelCard["id"]> {
    if (this.isDraining) throw shuttingDown();
    const entry = this.entryNamed(name);
    const adapters = this.entries.filter(({ served }) => served?.adapter?.base === entry.name);
    if (adapters.length > 0) {
      const message = `${quote(entry.name)} is the base of ${adapters.map((each) => quote(each.name)).join(", ")}; unload its adapters first`;
      throw new RingletError("precondition", message, { param: "model", code: "model_has_adapters" });
    }
    if (entry === this.defaultEntry) {
      const next = this.entries.find((other) => other !== entry && other.available);
      if (!next) {
        const message = `${quote(entry.name)} is the only model that the gateway serves; load another first`;
        throw new RingletError("precondition", message, { param: "model", code: "only_model" });
      }
      // Models in between are not open. If one of them opens later, the default must not change again.
      this.entries = this.entries.filter((other) => other !== next);
      this.entries.splice(this.entries.indexOf(entry) + 1, 0, next);
    }
    entry.unloading ??= this.takeDown(entry);
    await entry.unloading;
    return entry.name;
  }

  /** Fails the loads in progress, and refuses further loads and unloads. */
  stopLoading(): void {
    this.isDraining = true;
    for (const entry of this.entries) entry.cancel(shuttingDown());
  }

  async close(): Promise<void> {
    this.stopLoading();
    await Promise.all(this.entries.map((entry) => entry.close()));
    await this.oneWriteAtATime(() => {});
  }

  private get defaultEntry(): Entry | undefined {
    return this.entries.find(({ available }) => available);
  }

  private get ordered(): Entry[] {
    const first = this.defaultEntry;
    // Two have one name while one replaces the other.
    const named = this.entries.filter((entry) => entry === this.find(entry.name));
    return first ? [first, ...named.filter((entry) => entry !== first)] : named;
  }

  private find(name: string): Entry | undefined {
    const named = this.entries.filter(({ names }) => names.includes(name));
    return named.find(({ isKept, unloading }) => isKept && !unloading) ?? named.at(0);
  }

  /** Ollama's clients take a name and the same with `:latest` to be one. */
  private entryNamed(name: string): Entry {
    const entry = this.find(name) ?? this.find(name.replace(/:latest$/, "")) ?? this.find(`${name}:latest`);
    if (!entry) throw this.notFound(name);
    return entry;
  }

  private notFound(asked: unknown): RingletError {
    const names = this.ordered.filter(({ unloading }) => !unloading).map(({ name }) => JSON.stringify(name));
    const message = `The model ${quote(asked)} does not exist. This server serves ${names.join(", ")}.`;
    return new RingletError("not_found", message, { param: "model", code: "model_not_found" });
  }

  private checkRoomFor({ settings }: Listing): void {
    if (this.entries.length >= MAX_MODELS) {
      throw invalid(`a gateway serves at most ${MAX_MODELS} models; unload one first`, { code: "too_many_models" });
    }
    const taken = namesOf(settings).find((name, index, names) => this.find(name) || names.indexOf(name) < index);
    if (taken)
      throw invalid(`the name ${quote(taken)} is already in use`, { param: "aliases", code: "model_conflict" });
  }

  private add(listing: Listing, isKept: boolean): Entry {
    const earlier = [...this.entries];
    const entry = new Entry(listing, isKept, this.options, async () => {
      await Promise.all(earlier.map((each) => each.untilOpened()));
      return this.entries.flatMap(({ available }) => (available && !available.adapter ? available : []));
    });
    entry.on("opened", (model) => model.adapter || this.emit("added", model));
    entry.on("closed", (model) => model.adapter || this.emit("removed", model));
    entry.on("change", () => this.emit("change"));
    entry.on("problem", (reason) => {
      // A load tells its caller, and whoever starts the gateway watches the first listed model.
      const isWatched = listing === this.options.listed[0] && entry === (this.defaultEntry ?? entry);
      if (!entry.loading && !isWatched) this.emit("warning", `${entry.name} is not being served: ${reason}`);
    });
    this.entries.push(entry);
    return entry;
  }

  /** For a start at which nothing that the state file names could be opened. */
  private async fallBackToListed(): Promise<void> {
    const [first] = this.options.listed;
    this.entries = this.entries.filter(({ names }) => !namesOf(first.settings).some((name) => names.includes(name)));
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
    this.entries = this.entries.filter((other) => other !== entry);
    if (entry.served && !entry.served.adapter) this.emit("removed", entry.served);
    this.emit("change");
  }

  /** `newcomer` is kept, and takes the place of `replaced`, only once it is on disk. */
  private save(newcomer?: Entry, replaced?: Entry): Promise<void> {
    return this.oneWriteAtATime(async () => {
      const staying = this.entries.filter((entry) => (entry.isKept || entry === newcomer) && !entry.unloading);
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

async function* progressOf(entry: Entry, loading: Promise<ModelCard>): AsyncGenerator<ModelCard> {
  let last: ModelCard | undefined;
  for (;;) {
    const { card } = entry;
    // Only the load's own outcome may say that it has succeeded or failed.
    if (!["ready", "failed"].includes(card.state) && !isDeepStrictEqual(card, last)) yield card;
    last = card;
    const ready = await Promise.race([loading, sleep(PROGRESS_INTERVAL_MS)]);
    if (ready) return yield ready;
  }
}
