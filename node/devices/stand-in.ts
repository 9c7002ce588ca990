// Layers of a model's shape and quantisation with made-up weights, for timing a device before anything is downloaded.
import { mkdir, open } from "node:fs/promises";
import { dirname } from "node:path";
import { writeAt } from "../../shared/cache-file.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import { typicalLayer } from "../../shared/layer-times.js";
import { layoutOf } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import type { Part } from "../../shared/model/slab-formats.js";
import { type LayerCache, unitPath } from "../weights/layer-cache.js";

/** A range that starts here needs no embedding. */
export const FIRST_STAND_IN = 1;

/** A model with `count` copies of the typical layer from FIRST_STAND_IN on, and one more, so that no head is needed. */
export function standInModel({ spec, manifest }: Model, count: number): Model {
  const layers = FIRST_STAND_IN + count + 1;
  const typical = typicalLayer(spec);
  const blocks = Array.from({ length: layers }, () => spec.blocks[typical]);
  // A layer's layout follows from how its tensors are quantised.
  const prefixOf = (layer: number): string => `${spec.checkpoint.blocksModule}.${layer}.`;
  const own = Object.entries(manifest.tensors).filter(([name]) => name.startsWith(prefixOf(typical)));
  const copies = blocks.flatMap((_, layer) =>
    own.map(([name, location]) => [name.replace(prefixOf(typical), prefixOf(layer)), location]),
  );
  const tensors = { ...manifest.tensors, ...Object.fromEntries(copies) };
  return { spec: { ...spec, layers, blocks, tower: undefined }, manifest: { ...manifest, tensors } };
}

/** Evenly spread between -0.5 and 0.5. */
export function noise(length: number): Float32Array {
  const values = new Float32Array(length);
  for (let index = 0; index < length; index++) values[index] = Math.random() - 0.5;
  return values;
}

function noiseFor({ type, dims }: Part): Uint8Array {
  const values = noise(dims.reduce((length, size) => length * size));
  return bytesOf(type === "float16" ? encodeHalves(values) : values);
}

/**
 * A product takes as long whatever its weights, so the file is sparse and the large matrices are zeros. The norms and
 * the router are random, or every token would go to the same few experts.
 */
export async function writeStandIn(cache: LayerCache, layer: number): Promise<void> {
  const { slabs, bytes } = layoutOf(cache.model, layer, cache);
  const path = unitPath(cache, layer);
  await mkdir(dirname(path), { recursive: true });
  const file = await open(path, "w");
  try {
    await file.truncate(bytes);
    for (const { weight, parts } of slabs) {
      if (weight.kind === "vector" || weight.unquantised) await writeAt(file, noiseFor(parts[0]), parts[0].offset);
    }
  } finally {
    await file.close();
  }
}
