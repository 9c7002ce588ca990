// A range of a model's layers as a graph.
import type { Adapter } from "../../shared/generated/ring_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { streamWidthOf } from "../../shared/model/spec.js";
import { blockWeightsOf, headWeightsOf, readoutWeightsOf, type Unit } from "../../shared/model/weights.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { servedAdapters } from "./adapters.js";
import { block } from "./block.js";
import { Carried } from "./carried.js";
import type { Graph, Value } from "./graph.js";
import { head } from "./head.js";
import type { AttentionKernel, ProductKernels } from "./kernels.js";
import { readout } from "./readout.js";
import { Float32Residual, type Residual } from "./residual.js";
import { type Adapt, UnitWeights } from "./unit-weights.js";

interface DecoderSettings {
  readonly cache: LayerCache;
  readonly layers: LayerRange;
  readonly adapters?: readonly Adapter[];
}

/** From the input "hidden" to hidden states or, after the last layer, to logits or a readout's rows. */
export function buildDecoder(
  g: Graph,
  { cache, layers: range, adapters = [] }: DecoderSettings,
  products: ProductKernels,
  attention: AttentionKernel,
  Stream: new (g: Graph, hidden: Value) => Residual = Float32Residual,
): Value {
  const { spec } = cache.model;
  const cached = (unit: Unit, adapt?: Adapt): UnitWeights => UnitWeights.of(g, products, cache, unit, adapt);

  const carried = new Carried(g, spec, g.input("hidden", "float32", [...attention.tokenAxes, streamWidthOf(spec)]));
  const x = new Stream(g, carried.hidden);
  for (let layer = range.start; layer < range.end; layer++) {
    const w = cached(layer, servedAdapters(g, products, cache, adapters, layer));
    block(g, w, blockWeightsOf(spec, layer), { number: layer, kernel: attention, carried }, x);
  }
  if (range.end < spec.layers) return carried.after(x.total());
  const { output, hidden } = spec;
  if (output.kind === "logits") return head(g, cached("head"), headWeightsOf(spec, output), x.total());
  return readout(g, cached("head"), readoutWeightsOf(output, hidden), x.total(), hidden);
}
