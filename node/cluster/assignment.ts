// What a gateway's orders give this node of a model, checked against the model.
import { invalid } from "../../shared/errors.js";
import type { Adapter, Assignment, TensorGroup } from "../../shared/generated/ring_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { partsOf, sliceModel, whyUnsliceable } from "../../shared/model/slice.js";
import type { LayerCache } from "../weights/layer-cache.js";

export function checkRange(range: LayerRange | undefined, { model }: LayerCache): LayerRange {
  if (range && range.start < range.end && range.end <= model.spec.layers) return range;
  throw invalid("the gateway assigned layers that the model does not have");
}

export function sliced(cache: LayerCache, parts: Pick<TensorGroup, "start" | "end"> | undefined): LayerCache {
  if (!parts) return cache;
  const { spec } = cache.model;
  const slice = { start: parts.start, end: parts.end, of: partsOf(spec) };
  if (whyUnsliceable(spec) || cache.kernels !== "cpu" || slice.start >= slice.end || slice.end > slice.of) {
    throw invalid("the gateway assigned a slice that this node cannot hold");
  }
  return { ...cache, model: sliceModel(cache.model, slice) };
}

export function adaptersOf({ adapters }: Assignment, { start, end }: LayerRange): Adapter[] {
  return (adapters?.values ?? []).map(({ fingerprint, weights }) => ({
    fingerprint,
    weights: weights.filter(({ layer }) => start <= layer && layer < end),
  }));
}
