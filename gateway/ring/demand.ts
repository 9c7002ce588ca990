import { type Kernels, parseDevice } from "../../shared/devices.js";
import { deviceRefusal } from "../../shared/model/device-support.js";
import { type Footprint, footprintOf } from "../../shared/model/footprint.js";
import type { Quant } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import { type Candidate, type Demand, unsuitable } from "./placement.js";

/** What the user asks of a model. */
export interface Need extends Pick<Demand, "contextTokens" | "kvTokens" | "objective"> {
  readonly quant: Quant;
}

/** What that asks of the nodes. */
export function demandOf(model: Model, { quant, contextTokens, kvTokens, objective }: Need): Demand {
  const footprint = (kernels: Kernels): Footprint => footprintOf(model, { quant, kernels }, contextTokens);
  return { footprints: { cpu: footprint("cpu"), gpu: footprint("gpu") }, contextTokens, kvTokens, objective, quant };
}

/** Why a node can hold no layer of this model, however much memory it has. */
export function refusalOf(node: Candidate, model: Model, quant: Quant, demand: Demand): string | undefined {
  return deviceRefusal(model, quant, parseDevice(node.device).kind) ?? unsuitable(node, demand);
}
