import type { BlockWeights, FeedForwardWeights, MixerWeights } from "../../shared/model/parts/block.js";
import { attention } from "./attention.js";
import { deltaNet } from "./delta-net.js";
import { dense } from "./dense.js";
import { experts } from "./experts.js";
import type { Graph, Value } from "./graph.js";
import { latentAttention } from "./latent-attention.js";
import type { Layer } from "./layer.js";
import { layerInput, mixLayerInputs } from "./layer-input.js";
import { paired } from "./paired.js";
import type { Branch, Residual } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

function mix(g: Graph, w: UnitWeights, weights: MixerWeights, layer: Layer, branch: Branch): Value {
  if (weights.kind === "delta") return deltaNet(g, w, weights, layer, branch);
  if (weights.kind === "latent") return latentAttention(g, w, weights, layer, branch);
  return attention(g, w, weights, layer, branch);
}

function feed(g: Graph, w: UnitWeights, weights: FeedForwardWeights, x: Residual, branch: Branch): Value {
  if (weights.kind === "paired") return paired(g, w, weights, x.total());
  return weights.kind === "experts" ? experts(g, w, weights, branch) : dense(g, w, weights, branch);
}

export function block(g: Graph, w: UnitWeights, weights: BlockWeights, layer: Layer, x: Residual): void {
  const { mixer, feedForward, layerInput: own } = weights;
  if (own) mixLayerInputs(g, w, own.body, layer, x.total());
  x.add(w, mixer, (branch) => mix(g, w, mixer.body, layer, branch));
  x.add(w, feedForward, (branch) => feed(g, w, feedForward.body, x, branch));
  if (own) x.add(w, own, () => layerInput(g, w, own.body, layer, x.total()));
}
