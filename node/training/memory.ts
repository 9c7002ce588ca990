// What training takes on a node, beside the layers that serve.
import { MIB } from "../../shared/format.js";
import type { OpenRun } from "../../shared/generated/node_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { layoutOf, type UnitLayout } from "../../shared/model/layout.js";
import type { Block } from "../../shared/model/parts/block.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { type Unit, unitsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { parametersIn, STATE_PARTS } from "../../shared/training/parameters.js";
import type { LayerCache } from "../weights/layer-cache.js";

const PROCESS_BYTES = 128 * MIB;
/** The rows that the head takes at once. With fewer, most of its time would go on dequantising it. */
export const HEAD_ROWS = 128;
/** Values that are alive at once: in widths of the queries, one head's scores, the MLP and the logits. */
const COPIES = { queries: 32, scores: 5, intermediate: 24, logits: 3 };

/** An MLP takes this many tokens at a time, so that its wide activations stay small. */
export const FEED_FORWARD_TOKENS = 128;

/** The units that training runs graphs of. */
export function trainedUnitsOf(spec: ModelSpec, layers: LayerRange): (number | "head")[] {
  return unitsOf(spec, layers).filter((unit) => typeof unit === "number" || unit === "head");
}

/** For one unit's file at a time. A layer's integer products take its bytes a second time, unsigned. */
export function bufferBytesFor(cache: LayerCache, units: readonly Unit[]): number {
  const bytesFor = ({ unit, slabs, bytes }: UnitLayout): number =>
    unit !== "head" && slabs.some(({ format }) => format === "rows8") ? 2 * bytes : bytes;
  return Math.max(...units.map((unit) => bytesFor(layoutOf(cache.model, unit, cache))));
}

/** An estimate, with one micro-batch in flight. */
export function trainingBytes(cache: LayerCache, layers: LayerRange, { rank, tokens }: OpenRun): number {
  const { spec } = cache.model;
  const units = trainedUnitsOf(spec, layers);
  const slabs = units.flatMap((unit) => layoutOf(cache.model, unit, cache).slabs);
  const parameters = units.flatMap((unit) => (unit === "head" ? [] : parametersIn(spec, unit, rank)));
  const ofBlock = ({ mixer, feedForward }: Block): number => {
    const queries = mixer.kind === "attention" ? mixer.heads * mixer.headDim : spec.hidden;
    const intermediate = feedForward.kind === "dense" ? feedForward.intermediate : 0;
    const ofAttention = tokens * (COPIES.queries * queries + COPIES.scores * tokens);
    return Math.max(ofAttention, COPIES.intermediate * FEED_FORWARD_TOKENS * intermediate);
  };
  const ofLayer = Math.max(...spec.blocks.slice(layers.start, layers.end).map(ofBlock));
  const floats =
    (STATE_PARTS + 1) * sum(parameters.map(({ count }) => count)) +
    2 * parameters.length * tokens * spec.hidden +
    Math.max(...slabs.map(({ format, rows, weight }) => (format === "rows8" ? 0 : rows * weight.columns))) +
    Math.max(ofLayer, COPIES.logits * Math.min(HEAD_ROWS, tokens) * spec.vocabulary);
  return PROCESS_BYTES + bufferBytesFor(cache, units) + 4 * floats;
}
