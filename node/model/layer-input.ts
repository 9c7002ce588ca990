import { LAYER_INPUTS, type LayerInputWeights } from "../../shared/model/parts/layer-input.js";
import { ACTIVATIONS } from "./dense.js";
import type { Graph, Value } from "./graph.js";
import { type Layer, reshapeTokens } from "./layer.js";
import { norm } from "./norm.js";
import type { UnitWeights } from "./unit-weights.js";

/** Adds a projection of the embeddings to the vectors that their tokens looked up. */
export function mixLayerInputs(
  g: Graph,
  w: UnitWeights,
  { spec, mixing }: LayerInputWeights,
  layer: Layer,
  embeddings: Value,
): void {
  if (!mixing) return;
  const { projection } = mixing;
  const projected = g.mul(w.wideLinear(projection, embeddings), g.float(projection.matrix.columns ** -0.5));
  const normed = reshapeTokens(
    g,
    layer,
    norm(g, w, mixing.norm, reshapeTokens(g, layer, projected, -1, spec.width)),
    -1,
  );
  layer.carried.set(LAYER_INPUTS, g.mul(g.add(normed, layer.carried.get(LAYER_INPUTS)), g.float(Math.SQRT1_2)));
}

export function layerInput(
  g: Graph,
  w: UnitWeights,
  { spec, gate, out }: LayerInputWeights,
  { carried }: Layer,
  stream: Value,
): Value {
  const { index, width, activation } = spec;
  const own = g.op("Slice", [
    carried.get(LAYER_INPUTS),
    g.ints(index * width),
    g.ints((index + 1) * width),
    g.ints(-1),
  ]);
  return w.wideLinear(out, g.mul(ACTIVATIONS[activation](g, w.wideLinear(gate, stream), 1), own));
}
