// The graph that WebGPU and CUDA both run.
import { join } from "node:path";
import { isIntact, writeCacheFile } from "../../../shared/cache-file.js";
import type { DeviceKind } from "../../../shared/devices.js";
import { invalid } from "../../../shared/errors.js";
import { deviceRefusal } from "../../../shared/model/device-support.js";
import { GPU_EXPERT_BLOCK } from "../../../shared/model/file-grids.js";
import { layoutOf } from "../../../shared/model/layout.js";
import type { HeadShape } from "../../../shared/model/parts/attention.js";
import { buildDecoder } from "../../model/decoder.js";
import { type ExternalTensor, Graph } from "../../model/graph.js";
import { Float32Residual } from "../../model/residual.js";
import { cacheFolder } from "../../weights/layer-cache.js";
import { attentionSettingsOf, ofLayer } from "../attention-settings.js";
import type { RunnerSettings } from "../backend.js";
import { Float16Residual, suitsFloat16Residual } from "./float16-residual.js";
import { PagedAttention, type PagedSettings } from "./paged-attention.js";
import { gpuProducts } from "./products.js";
import { shortlists } from "./shortlist.js";

/** WebGPU sorts this many values with one shader. Sorting a whole vocabulary at once would take over 170 shaders. */
const SORT_WIDTHS: Partial<Record<DeviceKind, number>> = { webgpu: 2048 };

/** A file of zeros for a KV pool's initializer. */
export async function ensureEmptyPool(
  { cache, pages, pageTokens }: Pick<RunnerSettings, "cache" | "pages" | "pageTokens">,
  { kvHeads, headDim }: HeadShape,
): Promise<ExternalTensor> {
  const dims = [pages, pageTokens, kvHeads, headDim];
  const bytes = dims.reduce((total, size) => total * size, 2);
  // Sparse, so it takes no disk; sized in powers of two, so that few are made.
  const fileBytes = 2 ** Math.ceil(Math.log2(bytes));
  const file = `zeros-${fileBytes}`;
  const path = join(cacheFolder(cache), file);
  if (!(await isIntact(path))) await writeCacheFile(path, fileBytes, async () => {});
  return { file, offset: 0, bytes, type: "float16", dims };
}

export function checkRunnable({ cache, device }: RunnerSettings): void {
  const refusal = deviceRefusal(cache.model, device);
  if (refusal) throw invalid(refusal);
  const keptSlabs = (cache.kept ?? []).flatMap((unit) => layoutOf(cache.model, unit, cache).slabs);
  const narrow = keptSlabs.some(
    ({ weight, format, block }) => weight.stack && format === "q8" && block < GPU_EXPERT_BLOCK,
  );
  if (narrow && device.kind === "webgpu") {
    const command = "ringlet pull MODEL --quant int8 --device webgpu --upgrade";
    throw invalid(
      `an earlier release cached these experts in a layout that only CUDA runs; "${command}" converts them`,
    );
  }
}

export async function buildGpuGraph(settings: RunnerSettings): Promise<Graph> {
  checkRunnable(settings);
  const { cache, layers, sampledVocabulary, device } = settings;
  const { spec } = cache.model;
  const g = new Graph();
  const byLayer = new Map<number, PagedSettings>();
  const pools = new Map<string, ExternalTensor>();
  for (const [layer, own] of await attentionSettingsOf(settings)) {
    const shape = [own.pages, own.kvHeads, own.headDim].join();
    const emptyPool = pools.get(shape) ?? (await ensureEmptyPool({ ...settings, pages: own.pages }, own));
    pools.set(shape, emptyPool);
    byLayer.set(layer, { ...own, emptyPool });
  }
  const attention = new PagedAttention(g, (layer) => ofLayer(byLayer, layer));
  const fused = !device.float32Residual && spec.blocks.every(suitsFloat16Residual);
  const Stream = fused ? Float16Residual : Float32Residual;
  const output = buildDecoder(g, settings, gpuProducts(g, device), attention, Stream);
  if (layers.end < spec.layers || spec.output.kind === "readout") {
    g.output("output", "float32", output);
    return g;
  }
  g.output("output", "float32", g.op("Gather", [output, g.input("whole_rows", "int32", ["whole"])]));
  g.output("shortlists", "float32", shortlists(g, output, sampledVocabulary, SORT_WIDTHS[device.kind] ?? Infinity));
  return g;
}
