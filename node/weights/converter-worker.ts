// The thread that fetches and converts units, so that a serving node keeps its executor and its links responsive.
import { type MessagePort, workerData } from "node:worker_threads";
import { isIntact } from "../../shared/cache-file.js";
import type { HubSettings } from "../../shared/checkpoint/hub-settings.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import type { ByteSource } from "../../shared/checkpoint/store.js";
import { RingletError } from "../../shared/errors.js";
import { layoutOf } from "../../shared/model/layout.js";
import type { Unit } from "../../shared/model/weights.js";
import { checkSpareDisk } from "../../shared/spare-disk.js";
import { serveCalls } from "../worker-rpc.js";
import { buildUnit, type LayerCache, unitPath } from "./layer-cache.js";
import { QuantiserPool } from "./quantiser-pool.js";
import { type RingRoute, ringSource } from "./ring-source.js";

/** Through a ring, or for a node that stands alone, from the model as its user named it. */
export type Route = RingRoute | { readonly reference: string; readonly hub: HubSettings };

export interface ConverterSetup {
  readonly cache: LayerCache;
  readonly route: Route;
  readonly prefetching: boolean;
  readonly threads: number;
  /** Carries ConverterEvents out. Any message in cancels the work. */
  readonly events: MessagePort;
}

export type ConverterEvent = { readonly bytes: number } | { readonly notice: string };

const { cache, route, prefetching, threads, events }: ConverterSetup = workerData;
const { cacheDir, model } = cache;
const tell = (event: ConverterEvent): void => events.postMessage(event);

const settings = { cacheDir, prefetching, log: (notice: string): void => tell({ notice }) };

async function reopen(reference: string, hub: HubSettings): Promise<ByteSource> {
  const opened = await openModel(reference, { ...settings, hub });
  if (opened.manifest.fingerprint === model.manifest.fingerprint) return opened;
  throw new RingletError("precondition", `${reference} changed after the model was opened; restart to serve it`);
}

const source =
  "gateway" in route ? ringSource(model.manifest, route, settings) : await reopen(route.reference, route.hub);
events.once("message", () => void source.close());

const quantisers = new QuantiserPool(prefetching ? 1 : threads);

async function buildOne(unit: Unit): Promise<void> {
  // Another model or node that shares this file may have built it meanwhile.
  if (await isIntact(unitPath(cache, unit))) return;
  if (prefetching) await checkSpareDisk(cacheDir, layoutOf(model, unit, cache).bytes);
  await buildUnit(cache, unit, source, (bytes) => tell({ bytes }), quantisers);
}

const api = {
  /** Fails only once every unit has ended, so that none leaves its temporary file behind. */
  async build(units: readonly Unit[]): Promise<void> {
    for (const result of await Promise.allSettled(units.map(buildOne))) {
      if (result.status === "rejected") throw result.reason;
    }
  },
};
export type ConverterApi = typeof api;
serveCalls(api);
