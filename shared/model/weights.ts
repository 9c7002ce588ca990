// A model's weights, by the unit that they are stored in.
import type { LayerRange } from "./layers.js";
import { type BlockWeights, declareBlock } from "./parts/block.js";
import { declareHead, type HeadWeights } from "./parts/head.js";
import { declareInput } from "./parts/input.js";
import type { ModelSpec } from "./spec.js";
import { type Source, type Weight, WeightList } from "./weight-list.js";

/** What is fetched, cached and moved between nodes as one piece. A number is a layer. */
export type Unit = "embedding" | "head" | number;

export function unitsOf(spec: ModelSpec, { start, end }: LayerRange): Unit[] {
  const units: Unit[] = Array.from({ length: end - start }, (_, index) => start + index);
  if (start === 0) units.unshift("embedding");
  if (end === spec.layers) units.push("head");
  return units;
}

function emptyListFor({ checkpoint }: ModelSpec, unit: Unit): WeightList {
  if (typeof unit !== "number") return new WeightList("", false);
  return new WeightList(`${checkpoint.blocksModule}.${unit}.`, checkpoint.transposed);
}

/** In the order of the unit's cache file. */
export function weightsOf(spec: ModelSpec, unit: Unit): readonly Weight[] {
  const list = emptyListFor(spec, unit);
  if (unit === "embedding") declareInput(list, spec.input, spec);
  else if (unit === "head") declareHead(list, spec.output, spec);
  else declareBlock(list, spec.blocks[unit], spec.hidden);
  return list.weights;
}

/** A layer's weights by their roles, as its maths takes them. */
export function blockWeightsOf(spec: ModelSpec, layer: number): BlockWeights {
  return declareBlock(emptyListFor(spec, layer), spec.blocks[layer], spec.hidden);
}

export function headWeightsOf(spec: ModelSpec): HeadWeights {
  return declareHead(emptyListFor(spec, "head"), spec.output, spec);
}

/** The shape that the checkpoint must give `source`. */
export function storedShape(weight: Weight, source: Source): number[] {
  if (weight.kind === "vector") return [source.rows];
  return weight.transposed ? [weight.columns, source.rows] : [source.rows, weight.columns];
}
