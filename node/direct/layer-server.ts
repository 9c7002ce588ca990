// A node with no ring: it holds the layers that its user names and answers direct calls.

import { openModel } from "../../shared/checkpoint/open-model.js";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { formatBytes } from "../../shared/format.js";
import { deviceRefusal } from "../../shared/model/device-support.js";
import { chooseContext, footprintOf, maxPoolTokens, poolTokensFor, rangeBytes } from "../../shared/model/footprint.js";
import { checkLayers, formatLayers, type LayerRange } from "../../shared/model/layers.js";
import type { Quant } from "../../shared/model/layout.js";
import { unitsOf } from "../../shared/model/weights.js";
import { pagesFor, ZERO_PAGE } from "../../shared/page-ledger.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import type { Address } from "../../shared/wire/address.js";
import { capabilitiesOf } from "../../shared/wire/topology.js";
import { Host, type NodeOptions } from "../host.js";

export interface LayerServerOptions extends NodeOptions {
  readonly model: string;
  readonly quant: Quant;
  readonly contextTokens?: number;
  readonly kvTokens?: number;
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

export async function startLayerServer(options: LayerServerOptions): Promise<LayerServer> {
  const { quant, cacheDir, hub, signal, onProgress } = options;
  const opened = await openModel(options.model, options);
  await opened.close();
  const { spec, manifest } = opened;
  const layers = checkLayers(options.layers, spec.layers);
  const contextTokens = chooseContext(spec, options.contextTokens, options.kvTokens);

  const host = await Host.start(options);
  try {
    const refusal = deviceRefusal(opened, quant, host.executor.choice.device.kind);
    if (refusal && !host.fallBackToCpu(refusal)) throw invalid(refusal);
    const { kernels, pageTokens } = host.traits;
    const cache = { model: { spec, manifest }, quant, kernels, cacheDir };
    const footprint = footprintOf(opened, cache, contextTokens);
    const bytes = Math.min(...host.hello.memory.map((pool) => pool.bytes));
    const missing = rangeBytes(footprint, layers, options.kvTokens ?? contextTokens) - bytes;
    if (missing > 0) {
      throw new RingletError(
        "exhausted",
        `layers ${formatLayers(layers)} do not fit: ${formatBytes(missing)} of memory is missing`,
      );
    }
    const mostTokens = maxPoolTokens(footprint, host.traits);
    if ((options.kvTokens ?? contextTokens) > mostTokens) {
      throw invalid(`this device's buffers hold ${mostTokens} tokens of KV at most; lower --context or --kv-tokens`);
    }
    const kvTokens = options.kvTokens ?? Math.min(mostTokens, poolTokensFor(footprint, layers, bytes, contextTokens));
    const route = { reference: options.model, hub };
    await host.stocker.stock({ cache, route, units: unitsOf(spec, layers), signal, onProgress });
    const wanted = {
      cache,
      layers,
      contextTokens,
      sampledVocabulary: spec.vocabulary,
      pages: 1 + pagesFor(kvTokens, pageTokens),
      pageTokens,
    };
    let tokenizer: Tokenizer | undefined;
    const modelIds = [options.servedName ?? manifest.name, manifest.name, options.model];
    async function load(): Promise<void> {
      host.direct.hold({
        settings: await host.executor.load(wanted),
        modelIds,
        firstPage: ZERO_PAGE + 1,
        tokenizer: async () => (tokenizer ??= new Tokenizer(opened.texts["tokenizer.json"] ?? "")),
        onSpoiled: reload,
      });
    }
    async function reload(reason: string): Promise<void> {
      options.log(`reloading layers ${formatLayers(layers)}: ${reason}`);
      await host.executor
        .unload()
        .then(load)
        .catch((error) => host.executor.die(`its layers could not be reloaded: ${messageOf(error)}`));
    }
    await load();
    const address = await host.serve({
      receiveStep: async () => {},
      score: () =>
        Promise.reject(new RingletError("precondition", "SendExample needs a ring, and this node stands alone")),
      collectTopology: async () => ({ nodes: { [options.name]: capabilitiesOf(host.hello) }, peerGraph: {} }),
    });
    return { address, layers, modelId: modelIds[0], modelLayers: spec.layers, close: () => host.close() };
  } catch (error) {
    await host.close();
    throw error;
  }
}
