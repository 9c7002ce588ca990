// An earlier release stored every model as `cpu1` or `gpu1`. Making a newer layout takes the checkpoint, which may be
// tens of gigabytes away, so those files serve until the user asks for new ones.
import { existsSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { cacheRoot } from "../../shared/cache-file.js";
import { keptModelName } from "../../shared/model/layout.js";
import type { Unit } from "../../shared/model/weights.js";
import { type LayerCache, unitPath } from "./layer-cache.js";

function keptPath(cache: LayerCache, unit: Unit): string {
  return unitPath({ ...cache, kept: [unit] }, unit);
}

/** The cache, set to use the earlier file of each of `units` that has no current one. `log` hears if there are any. */
export function withKeptUnits(cache: LayerCache, units: readonly Unit[], log?: (message: string) => void): LayerCache {
  const kept = units.filter((unit) => !existsSync(unitPath(cache, unit)) && existsSync(keptPath(cache, unit)));
  if (kept.length > 0) {
    const layers = units.filter((unit) => typeof unit === "number");
    const range = layers.length < cache.model.spec.layers ? ` --layers ${layers[0]}-${layers.at(-1)}` : "";
    const device = cache.kernels === "cpu" ? "cpu" : "DEVICE";
    const command = `ringlet pull MODEL --quant ${cache.quant} --device ${device}${range} --upgrade`;
    const advice = `while it is not being served, "${command}" converts it again`;
    log?.(`${cache.model.manifest.name} is cached in an earlier, slower layout; ${advice}`);
  }
  return { ...cache, kept };
}

/** Removes the earlier file of each of `units` that has a current one. */
export async function removeReplaced(cache: LayerCache, units: readonly Unit[]): Promise<void> {
  for (const unit of units) {
    const current = unitPath(cache, unit);
    if (keptPath(cache, unit) !== current && existsSync(current)) await rm(keptPath(cache, unit), { force: true });
  }
}

/** For a node's `Hello`, so that the gateway plans for the size of these files. */
export async function keptModelsIn(cacheDir: string): Promise<string[]> {
  const paths = await readdir(join(cacheRoot(cacheDir), "layers"), { recursive: true }).catch(() => []);
  const names = paths.flatMap((path) => {
    const quant = /^layer-\d+\.(\w+)\.cpu1$/.exec(basename(path))?.[1];
    return quant ? keptModelName(dirname(path), quant) : [];
  });
  return [...new Set(names)];
}
