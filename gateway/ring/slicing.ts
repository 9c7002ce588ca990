// What placement needs to know of a model in order to split its layers among a group.
import { typicalLayer } from "../../shared/layer-times.js";
import { type Footprint, footprintsOf, tokenReadBytes } from "../../shared/model/footprint.js";
import type { Storage } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import { formatPortion, type Portion } from "../../shared/model/portion.js";
import { partsOf, sliceModel, whyUnsliceable } from "../../shared/model/slice.js";

export interface Slicing {
  /** The most members that a group may have. */
  readonly parts: number;
  /** What a token reads of one layer's weights, and of the head's. */
  readonly layerBytes: number;
  readonly headBytes: number;
  /** One token's hidden states, and its logits. */
  readonly hiddenBytes: number;
  readonly logitsBytes: number;
  footprintOf(slice: Portion, contextTokens: number): Footprint;
}

/** A string says why the model cannot be split. */
export function slicingOf(model: Model, { quant, kvType }: Omit<Storage, "kernels">): Slicing | string {
  const { spec } = model;
  const storage: Storage = { quant, kvType, kernels: "cpu" };
  const known = new Map<string, (contextTokens: number) => Footprint>();
  return (
    whyUnsliceable(spec) ?? {
      parts: partsOf(spec),
      layerBytes: tokenReadBytes(model, typicalLayer(spec), storage),
      headBytes: tokenReadBytes(model, "head", storage),
      hiddenBytes: 4 * spec.hidden,
      logitsBytes: 4 * spec.vocabulary,
      footprintOf(slice, contextTokens) {
        const at = known.get(formatPortion(slice)) ?? footprintsOf(sliceModel(model, slice), storage);
        known.set(formatPortion(slice), at);
        return at(contextTokens);
      },
    }
  );
}
