// How the commands describe a model.
import { capabilitiesOfModel } from "../shared/model/capabilities.js";
import type { Quant } from "../shared/model/layout.js";
import type { Model } from "../shared/model/manifest.js";
import type { ModelCard } from "../shared/model-view.js";

/** An encoder is rounded one step less than is asked. */
const ENCODER_STORAGE: Readonly<Record<Quant, string>> = { none: "floats", int8: "floats", int4: "int8" };

/** Such as "for completion and vision", in the words of /v1/models. */
export function purposeOf(capabilities: readonly string[]): string {
  return `for ${capabilities.join(" and ")}`;
}

/** A model that has not been opened has no known settings. */
export function titleOf({ id, quant, max_model_len, capabilities }: ModelCard): string {
  if (max_model_len === undefined) return id;
  return `${id} (${quant}, context ${max_model_len} tokens${capabilities ? `, ${purposeOf(capabilities)}` : ""})`;
}

export function shapeOf({ spec }: Model, quant: Quant): string {
  const tower = spec.tower ? ` and ${spec.tower.blocks.length} that read pictures` : "";
  const stored = spec.encoder ? ENCODER_STORAGE[quant] : quant;
  return `${spec.layers} layers${tower}, as ${stored}, ${purposeOf(capabilitiesOfModel(spec))}`;
}
