// A range of a model's layers as a graph.
import type { LayerRange } from "../../shared/model/layers.js";
import { layoutOf } from "../../shared/model/layout.js";
import { blockWeightsOf, headWeightsOf, type Unit } from "../../shared/model/weights.js";
import { type LayerCache, unitFile } from "../weights/layer-cache.js";
import { block } from "./block.js";
import type { Graph, Value } from "./graph.js";
import { head } from "./head.js";
import type { AttentionKernel, ProductKernels } from "./kernels.js";
import { Float32Residual, type Residual } from "./residual.js";
import { UnitWeights } from "./unit-weights.js";

/** From the input "hidden" to hidden states or, after the last layer, to logits. */
export function buildDecoder(
  g: Graph,
  cache: LayerCache,
  range: LayerRange,
  products: ProductKernels,
  attention: AttentionKernel,
  Stream: new (g: Graph, hidden: Value) => Residual = Float32Residual,
): Value {
  const { spec } = cache.model;
  const cached = (unit: Unit): UnitWeights =>
    new UnitWeights(g, products, unitFile(cache, unit), layoutOf(cache.model, unit, cache).slabs);

  const x = new Stream(g, g.input("hidden", "float32", [...attention.tokenAxes, spec.hidden]));
  for (let layer = range.start; layer < range.end; layer++) {
    block(g, cached(layer), blockWeightsOf(spec, layer), { kernel: attention, layer }, x);
  }
  return range.end === spec.layers ? head(g, cached("head"), headWeightsOf(spec), x.total()) : x.total();
}
