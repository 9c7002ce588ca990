// Tells a user which of a quantised checkpoint's numbers are rounded a second time.

import { isFloatType } from "../floats.js";
import { sum } from "../sum.js";
import { layoutOf, type Storage } from "./layout.js";
import { locate, type Model } from "./manifest.js";
import type { Slab } from "./slab-formats.js";
import { sourceRowsOf } from "./slabs.js";
import { unitsOf } from "./weights.js";

function valuesOf(slabs: readonly Slab[]): number {
  return sum(slabs.map(({ rows, weight }) => rows * weight.columns));
}

/** One sentence. Undefined when the checkpoint is not quantised, or all its numbers are kept. */
export function requantisedIn(model: Model, storage: Storage): string | undefined {
  const { spec, manifest } = model;
  if (!manifest.quantisation || storage.quant === "none") return undefined;
  const matrices = unitsOf(spec)
    .flatMap((unit) => layoutOf(model, unit, storage).slabs)
    .filter(({ weight }) => weight.kind === "matrix");
  const rounded = matrices.filter(({ format, held }) => !held && format !== "float");
  if (rounded.length === 0) return undefined;
  if (storage.quant === "int8" || storage.quant === "int4") {
    return `Its ${manifest.quantisation} weights are requantised to ${storage.quant}, as asked; --quant auto keeps what it can`;
  }
  const share = Math.max(1, Math.round((100 * valuesOf(rounded)) / valuesOf(matrices)));
  const types = [...new Set(rounded.flatMap(sourceRowsOf).map(({ tensor }) => locate(manifest, tensor).dtype))].sort();
  const hasExperts = rounded.some(({ weight }) => weight.stack);
  const what = `${share}% of its weights (${types.join(", ")}${hasExperts ? ", in experts" : ""})`;
  if (types.every(isFloatType)) return `${what} are floats in the file, and are rounded to int8`;
  if (storage.quant === "mixed") return `${what} are requantised to int8, as --quant mixed keeps only those of 4 bits`;
  const cure = share >= 50 ? "; --quant int4 takes half the memory, and is less exact" : "";
  const device = storage.kernels === "cpu" ? "a CPU" : "a GPU";
  return `On ${device}, ${what} are requantised to int8, since no fast kernel takes them as they are${cure}`;
}
