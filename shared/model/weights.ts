// A model's weights, by the unit that they are stored in.
import type { LayerRange } from "./layers.js";
import { type BlockWeights, declareBlock } from "./parts/block.js";
import { declareHead, type HeadWeights, type LmHead } from "./parts/head.js";
import { declareInput, type InputWeights } from "./parts/input.js";
import { declareReadout, type Readout, type ReadoutWeights } from "./parts/readout.js";
import { declarePatches, type PatchWeights, type Tower } from "./parts/tower.js";
import { leads } from "./portion.js";
import type { ModelSpec } from "./spec.js";
import { type Conversion, type Source, type Weight, WeightList } from "./weight-list.js";

export type TowerUnit = "tower-input" | "tower-output" | `tower-${number}`;
/** What is fetched, cached and moved between nodes as one piece. A number is a layer. */
export type Unit = "embedding" | "head" | number | TowerUnit;

/** A chat model's tower is small beside the model, so it keeps 8 bits. */
const TOWER: Conversion = { sensitiveFrom: 0, manyRows: true };
/** An encoder's output is the answer itself, and at 8 bits an embedding's cosine with the exact one may fall to 0.997. */
const ENCODER: Conversion = { ...TOWER, delicate: true };

/** A decoder that embeds loses as much, but from this width up its floats would take tens of gigabytes. */
const WIDE_EMBEDDER = 2048;

function layerConversion({ encoder, purpose, hidden }: ModelSpec): Conversion | undefined {
  if (encoder) return ENCODER;
  return purpose && hidden < WIDE_EMBEDDER ? { delicate: true } : undefined;
}

/** A tower is spread evenly from the first layer to the last, so that it is split wherever the layers are. */
export function towerUnitsOf({ tower, layers, slice }: ModelSpec, { start, end }: LayerRange): TowerUnit[] {
  if (!tower || !leads(slice)) return [];
  const units: TowerUnit[] = [
    "tower-input",
    ...tower.blocks.map((_, block) => `tower-${block}` as const),
    "tower-output",
  ];
  return units.filter((_, index) => {
    const layer = Math.round((index * (layers - 1)) / (units.length - 1));
    return start <= layer && layer < end;
  });
}

/** The units that `layers` need: by default, the whole model's. `towerLayers` are those whose share of the tower is wanted. */
export function unitsOf(
  spec: ModelSpec,
  layers: LayerRange = { start: 0, end: spec.layers },
  towerLayers = layers,
): Unit[] {
  const { start, end } = layers;
  const units: Unit[] = Array.from({ length: end - start }, (_, index) => start + index);
  if (start === 0 && leads(spec.slice)) units.unshift("embedding");
  if (end === spec.layers) units.push("head");
  return [...units, ...towerUnitsOf(spec, towerLayers)];
}

function listFor(spec: ModelSpec, unit: Unit): WeightList {
  const { checkpoint, encoder, output, tower } = spec;
  if (typeof unit === "number") {
    return new WeightList(`${checkpoint.blocksModule}.${unit}.`, checkpoint.transposed, layerConversion(spec));
  }
  if (unit === "head" && output.kind === "logits") return new WeightList("", false);
  const block = towerBlockIn(unit);
  return new WeightList(
    block === undefined ? "" : `${tower?.blocksModule}.${block}.`,
    false,
    encoder ? ENCODER : TOWER,
  );
}

export function towerBlockIn(unit: Exclude<Unit, number>): number | undefined {
  const number = /^tower-(\d+)$/.exec(unit)?.[1];
  return number === undefined ? undefined : Number(number);
}

function declareTowerUnit(list: WeightList, tower: Tower, unit: TowerUnit): void {
  const block = towerBlockIn(unit);
  if (block !== undefined) declareBlock(list, tower.blocks[block], tower.hidden);
  else if (unit === "tower-input") declarePatches(list, tower);
  else declareReadout(list, tower.output, tower.hidden);
}

function declareUnit(spec: ModelSpec, unit: Unit): readonly Weight[] {
  const { output, tower, hidden } = spec;
  const list = listFor(spec, unit);
  if (typeof unit === "number") declareBlock(list, spec.blocks[unit], hidden);
  else if (unit === "embedding") declareInput(list, spec.input, spec);
  else if (unit === "head") {
    if (output.kind === "logits") declareHead(list, output, spec);
    else declareReadout(list, output, hidden);
  } else if (tower) declareTowerUnit(list, tower, unit);
  return list.weights;
}

/** A layer with hundreds of experts names over a thousand tensors, and planning asks for them many times. */
const declared = new WeakMap<ModelSpec, Map<Unit, readonly Weight[]>>();

/** In the order of the unit's cache file. */
export function weightsOf(spec: ModelSpec, unit: Unit): readonly Weight[] {
  const units = declared.get(spec) ?? new Map<Unit, readonly Weight[]>();
  const weights = units.get(unit) ?? declareUnit(spec, unit);
  declared.set(spec, units.set(unit, weights));
  return weights;
}

export function allWeightsOf(spec: ModelSpec): Weight[] {
  return unitsOf(spec).flatMap((unit) => weightsOf(spec, unit));
}

// The functions below give a unit's weights by their roles, as its maths takes them.

export function inputWeightsOf(spec: ModelSpec): InputWeights {
  return declareInput(listFor(spec, "embedding"), spec.input, spec);
}

export function blockWeightsOf(spec: ModelSpec, layer: number): BlockWeights {
  return declareBlock(listFor(spec, layer), spec.blocks[layer], spec.hidden);
}

export function headWeightsOf(spec: ModelSpec, head: LmHead): HeadWeights {
  return declareHead(listFor(spec, "head"), head, spec);
}

export function readoutWeightsOf(readout: Readout, hidden: number): ReadoutWeights {
  return declareReadout(new WeightList("", false), readout, hidden);
}

export function patchWeightsOf(tower: Tower): PatchWeights {
  return declarePatches(new WeightList("", false), tower);
}

export function towerBlockWeightsOf(tower: Tower, block: number): BlockWeights {
  return declareBlock(new WeightList(`${tower.blocksModule}.${block}.`, false), tower.blocks[block], tower.hidden);
}

/** The shape that the checkpoint must give `source`. */
export function storedShape(weight: Weight, source: Source): number[] {
  if (weight.kind === "vector") return [source.rows];
  return weight.transposed ? [weight.columns, source.rows] : [source.rows, weight.columns];
}
