import type { SequenceResult } from "../../shared/generated/node_service.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";

/** What a node passes on: hidden states and each sequence's failure, if any; or, from the last node, results. */
export type StepOutput = { hidden: Float32Array; failures: string[] } | { results: SequenceResult[] };

export function notFinite(layers: LayerRange): string {
  return `layers ${formatLayers(layers)} produced numbers that are not finite`;
}
