// Decides what a load request means: a model that is already known, by its name or its source, or a new one.

import { isDeepStrictEqual } from "node:util";
import { isHubId } from "../../shared/checkpoint/open-hub.js";
import { invalid, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { type Quant, roundingOf, settledQuant } from "../../shared/model/layout.js";
import type { Entry } from "./entry.js";
import { nameOf, namesOf, resolveReference } from "./reference.js";
import type { Fallbacks, Listing, Settings } from "./settings.js";

function locateOne(reference: string, param: string, mayNameFolder: boolean): string {
  if (mayNameFolder) return resolveReference(reference, process.cwd());
  // Decided from the text alone, so that the answer says nothing about this machine's files.
  if (isHubId(reference)) return reference;
  const message = `${quote(reference)} is not a Hugging Face id such as owner/name, and only a caller on the gateway's own machine may name a folder, a file or a model of Ollama's`;
  throw new RingletError("forbidden", message, { param, code: "folder_not_allowed" });
}

/** Makes `model` and `draft` absolute paths or hub ids. `known` models may be asked for by name. */
export function locate(given: Settings, known: readonly Listing[], mayNameFolder: boolean): Settings {
  const asked = given.draft ? { ...given, draft: locateOne(given.draft, "draft", mayNameFolder) } : given;
  const named = known.find(({ settings }) => namesOf(settings).includes(asked.model))?.settings;
  if (named) return { ...asked, model: named.model, name: asked.name ?? nameOf(named) };
  return { ...asked, model: locateOne(asked.model, "model", mayNameFolder) };
}

/** A listed model that was unloaded comes back as it was listed, except for what the request changes. */
export function listingFor(asked: Settings, listed: readonly Listing[]): Listing {
  const name = nameOf(asked);
  const earlier = listed.find(({ settings }) => nameOf(settings) === name && settings.model === asked.model);
  if (!earlier) return { settings: asked };
  const settings = { ...earlier.settings, ...asked, name };
  return isDeepStrictEqual(settings, { ...earlier.settings, name })
    ? earlier
    : { settings, template: earlier.template };
}

/** Throws unless `entry` is as the request asks. What the request leaves out may be anything. */
export function checkAgrees(asked: Settings, entry: Entry, fallbacks: Fallbacks): void {
  const { settings } = entry.listing;
  const { served } = entry;
  const settled = (quant: Quant): Quant => (served ? settledQuant(served.checkpoint, quant) : roundingOf(quant));
  const actual: Record<string, unknown> = {
    model: settings.model,
    aliases: settings.aliases ?? [],
    base: settings.base ?? served?.adapter?.base,
    draft: settings.draft,
    quant: settled(settings.quant ?? fallbacks.quant),
    context: served?.text.contextTokens ?? settings.context ?? fallbacks.context,
    kv_tokens: settings.kv_tokens ?? fallbacks.kv_tokens,
    kv_type: settings.kv_type ?? fallbacks.kv_type ?? "auto",
    replicas: settings.replicas ?? fallbacks.replicas ?? 1,
    pinned: settings.pinned ?? false,
    pictures: settings.pictures ?? fallbacks.pictures ?? true,
    defaults: settings.defaults ?? {},
  };
  const { name: _name, ...given } = { ...asked, quant: asked.quant && settled(asked.quant) };
  for (const [key, value] of Object.entries(given)) {
    if (value === undefined || isDeepStrictEqual(value, actual[key])) continue;
    const how = key === "model" ? "is the name of another model" : `is already listed with another value of '${key}'`;
    const message = `${quote(entry.name)} ${how}; unload it first, or give this one another name`;
    throw invalid(message, { param: key === "model" ? "name" : key, code: "model_conflict" });
  }
}
