// A node with no ring: it holds the layers that its user names and answers direct calls.

import { openModel } from "../../shared/checkpoint/open-model.js";
import { DEVICES, type Device } from "../../shared/devices.js";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { formatBytes } from "../../shared/format.js";
import { chooseContext } from "../../shared/model/context.js";
import { deviceRefusal } from "../../shared/model/device-support.js";
import { footprintOf, loadedBytes, maxPoolTokens, poolTokensFor, rangeBytes } from "../../shared/model/footprint.js";
import { checkLayers, formatLayers, type LayerRange } from "../../shared/model/layers.js";
import type { KvChoice, Quant } from "../../shared/model/layout.js";
import { withoutTower } from "../../shared/model/manifest.js";
import { requantisedIn } from "../../shared/model/requantised.js";
import { tailOf, tailPagesFor } from "../../shared/model/tail.js";
import { towerUnitsOf, unitsOf } from "../../shared/model/weights.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { sum } from "../../shared/sum.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import type { Address } from "../../shared/wire/address.js";
import { topologyOfOne } from "../../shared/wire/topology.js";
import type { RunnerSettings } from "../backends/backend.js";
import { type Picked, pickDevice } from "../devices/pick.js";
import { leastBytesOf } from "../devices/resources.js";
import { Host, type NodeOptions } from "../host.js";
import { withKeptUnits } from "../weights/kept-units.js";
import { checkGenerates } from "./direct-model.js";
import { encodeLocally } from "./direct-pictures.js";

const FLAGS = { context: "--context", kvTokens: "--kv-tokens" };

export interface LayerServerOptions extends Omit<NodeOptions, keyof Picked> {
  readonly device: Device | "auto";
  readonly model: string;
  readonly quant: Quant;
  readonly contextTokens?: number;
  readonly kvTokens?: number;
  readonly kvType?: KvChoice;
  /** Default: true. */
  readonly pictures?: boolean;
  readonly servedName?: string;
  readonly signal: AbortSignal;
  readonly onProgress: (doneBytes: number, totalBytes: number) => void;
}

export interface LayerServer {
  readonly address: Address;
  readonly layers: LayerRange;
  readonly modelId: string;
  readonly modelLayers: number;
  close(): Promise<void>;
}

/** The KV pool's size in tokens. Throws if the layers and the pool do not fit. */
function poolTokens(settings: Omit<RunnerSettings, "pages">, nodeBytes: number, asked: number | undefined): number {
  const { cache, layers, towerLayers = layers, contextTokens, device } = settings;
  const towerBytes = (range: LayerRange): number =>
    sum(towerUnitsOf(cache.model.spec, range).map((unit) => loadedBytes(cache.model, unit, cache)));
  // The footprint counts only the layers' own share of the tower.
  const bytes = nodeBytes - towerBytes(towerLayers) + towerBytes(layers);
  const footprint = footprintOf(cache.model, cache, contextTokens);
  const missing = rangeBytes(footprint, layers, asked ?? contextTokens) - bytes;
  if (missing > 0) {
    throw new RingletError(
      "exhausted",
      `layers ${formatLayers(layers)} do not fit: ${formatBytes(missing)} of memory is missing`,
    );
  }
  const mostTokens = maxPoolTokens(footprint, device);
  if ((asked ?? contextTokens) > mostTokens) {
    throw invalid(`this device's buffers hold ${mostTokens} tokens of KV at most; lower --context or --kv-tokens`);
  }
  return asked ?? Math.min(mostTokens, poolTokensFor(footprint, layers, bytes, contextTokens));
}

export async function startLayerServer(options: LayerServerOptions): Promise<LayerServer> {
  const { quant, kvType, cacheDir, hub, signal, onProgress } = options;
  const opened = await openModel(options.model, options);
  await opened.close();
  const { spec, manifest } = options.pictures === false ? withoutTower(opened) : opened;
  checkGenerates(spec);
  const layers = checkLayers(options.layers, spec.layers, "--layers");
  // With no ring to send a picture round, the shard that takes prompts holds the whole tower.
  const towerLayers = { start: 0, end: layers.start === 0 ? spec.layers : 0 };
  const contextTokens = chooseContext(spec, options.contextTokens, options.kvTokens, FLAGS);
  const modelIds = [options.servedName ?? manifest.name, manifest.name, options.model];

  const model = { spec, manifest };
  const holding = { layers, contextTokens, kvTokens: options.kvTokens ?? contextTokens };
  const workload = { model, quant, kvType, holding, memoryBytes: options.memoryBytes };
  const host = await Host.start({ ...options, ...(await pickDevice(options.device, workload, options)) });
  try {
    const { hello, executor, threads, choice } = host;
    const { device } = choice;
    const refusal = deviceRefusal(model, device);
    if (refusal) throw invalid(refusal);
    const { kernels, pageTokens } = DEVICES[device.kind];
    const units = unitsOf(spec, layers, towerLayers);
    const cache = withKeptUnits({ model, quant, kvType, kernels, cacheDir }, units, options.log);
    const requantised = requantisedIn(model, cache);
    if (requantised) options.log(requantised);
    const bytes = leastBytesOf(hello.memory);
    const unsized = {
      cache,
      layers,
      towerLayers,
      contextTokens,
      sampledVocabulary: spec.vocabulary,
      pageTokens,
      device,
      threads,
    };
    const pages = pagesFor(poolTokens(unsized, bytes, options.kvTokens), pageTokens);
    const tailPages = tailPagesFor(tailOf(spec, contextTokens), pages, pageTokens);
    const settings = { ...unsized, pages: 1 + pages, tailPages: 1 + tailPages };
    const route = { reference: options.model, hub };
    await host.fetcher.fetch({ cache, route, units, signal, onProgress });

    let tokenizer: Tokenizer | undefined;
    async function load(): Promise<void> {
      const loaded = executor.load(settings, choice.flops);
      await loaded.ready;
      host.direct.offer({
        loaded,
        modelIds,
        ringPages: 0,
        tokenizer: async () => (tokenizer ??= new Tokenizer(opened.texts["tokenizer.json"] ?? "")),
        encodeTile: (pixels) => encodeLocally(loaded, pixels),
        async onSpoiled(reason) {
          options.log(`reloading layers ${formatLayers(layers)}: ${reason}`);
          executor.unload(loaded);
          await load().catch((error) => host.watchdog.die(`its layers could not be reloaded: ${messageOf(error)}`));
        },
      });
    }
    await load();
    const address = await host.serve({
      receiveStep: async () => {},
      score: () =>
        Promise.reject(new RingletError("precondition", "SendExample needs a ring, and this node stands alone")),
      collectTopology: async () => topologyOfOne(hello),
    });
    return { address, layers, modelId: modelIds[0], modelLayers: spec.layers, close: () => host.close() };
  } catch (error) {
    await host.close();
    throw error;
  }
}
