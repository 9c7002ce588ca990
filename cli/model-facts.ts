// How the commands describe a model.
import { traitsOf } from "../shared/devices.js";
import { capabilitiesOfModel } from "../shared/model/capabilities.js";
import { type Quant, roundingOf, settledQuant } from "../shared/model/layout.js";
import type { Model } from "../shared/model/manifest.js";
import { requantisedIn } from "../shared/model/requantised.js";
import { weightsOf } from "../shared/model/weights.js";
import { type ModelCard, quantOf } from "../shared/model-view.js";

/** Such as "for completion and vision", in the words of /v1/models. */
export function purposeOf(capabilities: readonly string[]): string {
  return `for ${capabilities.join(" and ")}`;
}

/** A model that has not been opened has no known settings. */
export function titleOf(card: ModelCard): string {
  const { id, max_model_len, capabilities } = card;
  if (max_model_len === undefined) return id;
  return `${id} (${quantOf(card)}, context ${max_model_len} tokens${capabilities ? `, ${purposeOf(capabilities)}` : ""})`;
}

/** Delicate weights, such as an embedding model's, are rounded less than `quant` asks. */
function storedAs(model: Model, quant: Quant): string | undefined {
  const { spec, manifest } = model;
  if (settledQuant(model, quant) !== roundingOf(quant) || !weightsOf(spec, 0).some(({ delicate }) => delicate)) {
    return quantOf({ quant: settledQuant(model, quant), quantisation: manifest.quantisation });
  }
  if (quant !== "int4") return "floats";
  return spec.encoder ? "int8" : quant;
}

export function shapeOf(model: Model, quant: Quant): string {
  const { spec } = model;
  const tower = spec.tower ? ` and ${spec.tower.blocks.length} that read pictures` : "";
  return `${spec.layers} layers${tower}, as ${storedAs(model, quant)}, ${purposeOf(capabilitiesOfModel(spec))}`;
}

/** What is requantised on each kind of device among `devices`. */
export function requantisedLines(model: Model, quant: Quant, devices: readonly string[]): string[] {
  const kinds = new Set(devices.map((device) => traitsOf(device).kernels));
  return [...new Set([...kinds].flatMap((kernels) => requantisedIn(model, { quant, kernels }) ?? []))];
}
