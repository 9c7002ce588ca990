// What training takes on a node, beside the layers that serve.
import { MIB } from "../../shared/format.js";
import type { OpenRun } from "../../shared/generated/node_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { layoutOf } from "../../shared/model/layout.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { unitsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { parametersIn, STATE_PARTS } from "../../shared/training/parameters.js";
import type { LayerCache } from "../weights/layer-cache.js";

const PROCESS_BYTES = 128 * MIB;
/** The logits that the head computes at once. */
const HEAD_LOGITS = 2 ** 24;
/** Values that are alive at once: of a layer's products, of one head's scores, and of the logits. */
const COPIES = { products: 4, scores: 5, logits: 3 };

export function headRowsOf({ vocabulary }: ModelSpec): number {
  return Math.ceil(HEAD_LOGITS / vocabulary);
}

/** An estimate, with one micro-batch in flight. */
export function trainingBytes(cache: LayerCache, layers: LayerRange, { rank, tokens }: OpenRun): number {
  const { spec } = cache.model;
  const units = unitsOf(spec, layers).filter((unit) => typeof unit === "number" || unit === "head");
  const layouts = units.map((unit) => layoutOf(cache.model, unit, cache));
  const slabs = layouts.flatMap((layout) => layout.slabs);
  const parameters = units.flatMap((unit) => (unit === "head" ? [] : parametersIn(spec, unit, rank)));
  const productRows = Math.max(...parameters.map(({ modules }) => sum(modules.map(({ rows }) => rows))));
  const ofLayer = tokens * (COPIES.products * productRows + COPIES.scores * tokens);
  const floats =
    (STATE_PARTS + 1) * sum(parameters.map(({ count }) => count)) +
    parameters.length * tokens * spec.hidden +
    Math.max(...slabs.map(({ rows, weight }) => rows * weight.columns)) +
    Math.max(ofLayer, COPIES.logits * Math.min(HEAD_LOGITS, tokens * spec.vocabulary));
  return PROCESS_BYTES + Math.max(...layouts.map(({ bytes }) => bytes)) + 4 * floats;
}
