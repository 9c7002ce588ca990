import type { BlockWeights } from "../../shared/model/parts/block.js";
import { attention, type LayerAttention } from "./attention.js";
import { dense } from "./dense.js";
import { experts } from "./experts.js";
import type { Graph } from "./graph.js";
import type { Residual } from "./residual.js";
import type { UnitWeights } from "./unit-weights.js";

export function block(g: Graph, w: UnitWeights, weights: BlockWeights, layer: LayerAttention, x: Residual): void {
  const { mixer, feedForward } = weights;
  const { body } = feedForward;
  x.add(w, mixer, (branch) => attention(w, mixer.body, layer, branch));
  x.add(w, feedForward, (branch) => (body.kind === "dense" ? dense(g, w, body, branch) : experts(g, w, body, branch)));
}
