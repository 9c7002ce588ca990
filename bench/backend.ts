// A model's layers in this process, for measurements that need logits or bare step times.
import { CpuBackend } from "../node/backends/cpu/cpu-backend.js";
import { buildUnit, type LayerCache, unitPath } from "../node/weights/layer-cache.js";
import { isIntact } from "../shared/cache-file.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { CPU, DEVICES } from "../shared/devices.js";
import type { LayerRange } from "../shared/model/layers.js";
import type { Storage } from "../shared/model/layout.js";
import { unitsOf } from "../shared/model/weights.js";
import { firstPages, pagesFor } from "../shared/page-ledger.js";
import { CACHE } from "./processes.js";

const { pageTokens } = DEVICES.cpu;
const CONTEXT_TOKENS = 1280;

/** Puts the layers in the cache, unless they are there. */
export async function convert(model: OpenModel, storage: Storage, layers: LayerRange): Promise<LayerCache> {
  const cache: LayerCache = { model, ...storage, cacheDir: CACHE };
  for (const unit of unitsOf(model.spec, layers))
    if (!(await isIntact(unitPath(cache, unit)))) await buildUnit(cache, unit, model, () => {});
  return cache;
}

export async function loadBackend(
  model: OpenModel,
  storage: Pick<Storage, "quant" | "kvType">,
  layers: LayerRange,
  threads: number,
  context = CONTEXT_TOKENS,
): Promise<{ backend: CpuBackend; cache: LayerCache }> {
  const cache = await convert(model, { ...storage, kernels: "cpu" }, layers);
  const contextTokens = Math.min(context, model.spec.maxPositions);
  const pool = { contextTokens, pageTokens, pages: 1 + pagesFor(contextTokens, pageTokens) };
  return {
    cache,
    backend: await CpuBackend.load({
      ...pool,
      cache,
      layers,
      threads,
      device: CPU,
      sampledVocabulary: model.spec.vocabulary,
    }),
  };
}

export function pageTable(tokens: number): number[] {
  return firstPages(tokens, pageTokens);
}
