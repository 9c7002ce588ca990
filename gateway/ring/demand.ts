import type { Kernels } from "../../shared/devices.js";
import { type Footprint, footprintOf } from "../../shared/model/footprint.js";
import type { Quant } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import type { Demand } from "./placement.js";

/** What the user asks of a model. */
export interface Need extends Pick<Demand, "contextTokens" | "kvTokens" | "objective"> {
  readonly quant: Quant;
}

/** What that asks of the nodes. */
export function demandOf(model: Model, { quant, contextTokens, kvTokens, objective }: Need): Demand {
  const footprint = (kernels: Kernels): Footprint => footprintOf(model, { quant, kernels }, contextTokens);
  return { footprints: { cpu: footprint("cpu"), gpu: footprint("gpu") }, contextTokens, kvTokens, objective };
}
