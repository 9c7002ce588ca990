// The catalog's entries in order: which one a name means, and which is the default.
import { invalid, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Entry } from "./entry.js";
import { namesOf } from "./reference.js";
import { MAX_MODELS, type Settings } from "./settings.js";

export class EntryList {
  /** Two have the same name while one replaces the other. */
  all: readonly Entry[] = [];

  /** The first that takes requests. */
  get default(): Entry | undefined {
    return this.all.find(({ available }) => available);
  }

  /** One for each name, with the default first. */
  get visible(): Entry[] {
    const first = this.default;
    const named = this.all.filter((entry) => entry === this.find(entry.name));
    return first ? [first, ...named.filter((entry) => entry !== first)] : named;
  }

  /** By its exact name or alias. */
  find(name: string): Entry | undefined {
    const named = this.all.filter(({ names }) => names.includes(name));
    return named.find(({ isKept, unloading }) => isKept && !unloading) ?? named.at(0);
  }

  /** Throws if there is none. Ollama's clients treat `name` and `name:latest` as the same, so this does too. */
  named(name: string): Entry {
    const entry = this.find(name) ?? this.find(name.replace(/:latest$/, "")) ?? this.find(`${name}:latest`);
    if (!entry) throw this.notFound(name);
    return entry;
  }

  notFound(asked: unknown): RingletError {
    const names = this.visible.filter(({ unloading }) => !unloading).map(({ name }) => JSON.stringify(name));
    const message = `The model ${quote(asked)} does not exist. This server serves ${names.join(", ")}.`;
    return new RingletError("not_found", message, { param: "model", code: "model_not_found" });
  }

  checkRoomFor(settings: Settings): void {
    if (this.all.length >= MAX_MODELS) {
      throw invalid(`a gateway serves at most ${MAX_MODELS} models; unload one first`, { code: "too_many_models" });
    }
    const taken = namesOf(settings).find((name, index, names) => this.find(name) || names.indexOf(name) < index);
    if (taken)
      throw invalid(`the name ${quote(taken)} is already in use`, { param: "aliases", code: "model_conflict" });
  }

  add(entry: Entry): void {
    this.all = [...this.all, entry];
  }

  remove(entry: Entry): void {
    this.all = this.all.filter((other) => other !== entry);
  }

  /** Before the default is unloaded: moves its successor up behind it, or throws if there is none. */
  prepareSuccessorTo(entry: Entry): void {
    const next = this.all.find((other) => other !== entry && other.available);
    if (!next) {
      const message = `${quote(entry.name)} is the only model that the gateway serves; load another first`;
      throw new RingletError("precondition", message, { param: "model", code: "only_model" });
    }
    // Models in between are not open. If one of them opens later, the default must not change again.
    this.remove(next);
    this.all = this.all.toSpliced(this.all.indexOf(entry) + 1, 0, next);
  }
}
