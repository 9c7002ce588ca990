// Tensor-parallel groups, in words.
import { formatLayers, type LayerRange } from "../shared/model/layers.js";
import { formatPortion, type Portion } from "../shared/model/portion.js";
import type { GroupingView } from "../shared/topology-view.js";

export function describeHolding(layers: LayerRange, slice: Portion | undefined): string {
  return slice ? `${formatLayers(layers)}, slice ${formatPortion(slice)}` : formatLayers(layers);
}

/** No line when groups were not asked for. */
export function groupingLines(grouping: GroupingView | undefined): string[] {
  if (!grouping) return [];
  const { reason, predicted_gain: gain } = grouping;
  if (reason) return [`No tensor parallelism: ${reason}`];
  if (gain === undefined) return ["Tensor parallelism: its gain is not known, since its nodes have not been measured"];
  return [`Tensor parallelism: one stream is predicted to run at ${gain.toFixed(2)} times its speed without groups`];
}
