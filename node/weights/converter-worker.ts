// The thread that fetches and converts units, so that a serving node keeps its executor and its links responsive.
import { type MessagePort, workerData } from "node:worker_threads";
import type { Unit } from "../../shared/model/weights.js";
import type { HubSettings } from "../../shared/source/hub-settings.js";
import { openModel } from "../../shared/source/open-model.js";
import { serveCalls } from "../../shared/worker-rpc.js";
import { buildUnit, type LayerCache } from "./layer-cache.js";
import { type RingRoute, ringSource } from "./ring-source.js";

/** Through a ring, or for a node that stands alone, from the model as its user named it. */
export type Route = RingRoute | { readonly reference: string; readonly hub: HubSettings };

export interface ConverterSetup {
  readonly cache: LayerCache;
  readonly route: Route;
  /** Carries ConverterEvents out. Any message in cancels the work. */
  readonly events: MessagePort;
}

export type ConverterEvent = { readonly bytes: number } | { readonly fallback: string };

const { cache, route, events }: ConverterSetup = workerData;
const { cacheDir, model } = cache;
const tell = (event: ConverterEvent): void => events.postMessage(event);

const source =
  "gateway" in route
    ? ringSource(model.manifest, route, cacheDir, (fallback) => tell({ fallback }))
    : await openModel(route.reference, { cacheDir, hub: route.hub });
events.once("message", () => void source.close());

const api = { build: (unit: Unit): Promise<void> => buildUnit(cache, unit, source, (bytes) => tell({ bytes })) };
export type ConverterApi = typeof api;
serveCalls(api);
