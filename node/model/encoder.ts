// A range of an encoder of texts, or of a tower, as a graph. Each reads the input "hidden".
import type { LayerRange } from "../../shared/model/layers.js";
import { type Tower, tileRowsOf } from "../../shared/model/parts/tower.js";
import {
  blockWeightsOf,
  inputWeightsOf,
  patchWeightsOf,
  readoutWeightsOf,
  type TowerUnit,
  towerBlockIn,
  towerBlockWeightsOf,
  type Unit,
} from "../../shared/model/weights.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { block } from "./block.js";
import { Carried } from "./carried.js";
import type { Graph, Value } from "./graph.js";
import type { AttentionKernel, ProductKernels } from "./kernels.js";
import { stackTokens } from "./layer.js";
import { norm } from "./norm.js";
import { project, readout } from "./readout.js";
import { Float32Residual } from "./residual.js";
import { UnitWeights } from "./unit-weights.js";

export interface EncoderKernels {
  readonly products: ProductKernels;
  readonly attention: AttentionKernel;
}

export function buildTextEncoder(g: Graph, cache: LayerCache, range: LayerRange, kernels: EncoderKernels): Value {
  const { products, attention: kernel } = kernels;
  const { spec } = cache.model;
  const { output, hidden } = spec;
  const cached = (unit: Unit): UnitWeights => UnitWeights.of(g, products, cache, unit);
  const input = stackTokens(g, { kernel }, g.input("hidden", "float32", ["tokens", hidden]), hidden);
  const x = new Float32Residual(
    g,
    range.start === 0 ? norm(g, cached("embedding"), inputWeightsOf(spec).norm, input) : input,
  );
  const carried = new Carried(g, spec, input);
  for (let layer = range.start; layer < range.end; layer++) {
    block(g, cached(layer), blockWeightsOf(spec, layer), { number: layer, kernel, carried }, x);
  }
  if (range.end < spec.layers || output.kind !== "readout") return x.total();
  return readout(g, cached("head"), readoutWeightsOf(output, hidden), x.total(), hidden);
}

/** For each patch, a blend of the four rows of `table` that lie around it. */
function stretched(g: Graph, table: Value): Value {
  return [0, 1, 2, 3]
    .map((corner) => {
      const rows = g.op("Gather", [table, g.input(`corner_${corner}`, "int32", ["tokens"])]);
      return g.mul(rows, g.input(`corner_share_${corner}`, "float32", ["tokens", 1]));
    })
    .reduce((total, part) => g.add(total, part));
}

/** "hidden" has a row of pixels for each patch, after a row of zeros in the place of any class row. */
function embedPatches(g: Graph, w: UnitWeights, tower: Tower): Value {
  const { projection, positions, classRow, norm: after } = patchWeightsOf(tower);
  const { hidden } = tower;
  const rows = tileRowsOf(tower);
  const projected = project(g, w, projection, g.input("hidden", "float32", ["tokens", projection.matrix.columns]));
  if (tower.input.positionsSide)
    return norm(g, w, after, g.add(projected, stretched(g, g.reshape(w.vector(positions), -1, hidden))));
  let learned = g.reshape(w.vector(positions), rows, hidden);
  if (classRow) {
    const isFirst = g.constant("is_first", "float32", [rows, 1], new Float32Array(rows).fill(1, 0, 1));
    learned = g.add(learned, g.mul(isFirst, w.vector(classRow)));
  }
  return norm(g, w, after, g.add(g.reshape(projected, -1, rows, hidden), learned));
}

export function buildTower(
  g: Graph,
  cache: LayerCache,
  tower: Tower,
  units: readonly TowerUnit[],
  kernels: EncoderKernels,
): Value {
  const { products, attention: kernel } = kernels;
  const { hidden } = tower;
  const cached = (unit: Unit): UnitWeights => UnitWeights.of(g, products, cache, unit);
  const input = units.includes("tower-input")
    ? embedPatches(g, cached("tower-input"), tower)
    : g.input("hidden", "float32", ["tokens", hidden]);
  const x = new Float32Residual(g, stackTokens(g, { kernel }, input, hidden));
  const carried = new Carried(g, tower, input);
  for (const unit of units) {
    const layer = towerBlockIn(unit);
    if (layer === undefined) continue;
    block(g, cached(unit), towerBlockWeightsOf(tower, layer), { number: layer, kernel, carried }, x);
  }
  if (!units.includes("tower-output")) return x.total();
  return readout(g, cached("tower-output"), readoutWeightsOf(tower.output, hidden), x.total(), hidden);
}
