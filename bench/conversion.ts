// How fast a checkpoint on this disk becomes cache files.
import { mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { LayerFetcher } from "../node/weights/layer-fetcher.js";
import { hubSettings } from "../shared/checkpoint/hub-settings.js";
import { sourceBytes } from "../shared/model/footprint.js";
import type { Quant } from "../shared/model/layout.js";
import { unitsOf } from "../shared/model/weights.js";
import { open } from "./models.js";
import { CACHE } from "./processes.js";
import { formatFigure, formatRatio, median, printTable } from "./stats.js";

export interface ConversionOptions {
  readonly quant: Quant;
  readonly threads: number;
  readonly rounds: number;
}

export async function measureConversion(
  reference: string,
  { quant, threads, rounds }: ConversionOptions,
): Promise<void> {
  const { spec, manifest } = await open(reference);
  const model = { spec, manifest };
  const units = unitsOf(spec, { start: 0, end: spec.layers });
  const megabytes = sourceBytes(model, units) / 1e6;

  async function rateOn(count: number): Promise<number> {
    const cacheDir = await mkdtemp(join(CACHE, "conversion-"));
    const startedMs = performance.now();
    await new LayerFetcher(console.log, count).fetch({
      cache: { model, quant, kernels: "cpu", cacheDir },
      route: { reference, hub: hubSettings(process.env) },
      units,
      signal: new AbortController().signal,
    });
    const seconds = (performance.now() - startedMs) / 1000;
    await rm(cacheDir, { recursive: true });
    return megabytes / seconds;
  }

  const many: number[] = [];
  const one: number[] = [];
  for (let round = 0; round < rounds; round++) {
    many.push(await rateOn(threads));
    one.push(await rateOn(1));
  }
  printTable(
    [`${Math.round(megabytes)} MB of checkpoint, MB/s`, `${threads} threads`, "One", "Ratio"],
    [[quant, formatFigure(median(many)), formatFigure(median(one)), formatRatio(many, one)]],
  );
}
