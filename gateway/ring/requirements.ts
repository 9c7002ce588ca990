// What serving a model asks of the nodes.
import { type Kernels, parseDevice, traitsOf } from "../../shared/devices.js";
import type { LayerTimes } from "../../shared/generated/ring_service.js";
import { replyTokenMs, typicalLayer } from "../../shared/layer-times.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { type Footprint, footprintOf, maxPoolTokens } from "../../shared/model/footprint.js";
import { type KvChoice, keptModelName, type Quant } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import { type Unit, unitsOf } from "../../shared/model/weights.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";

export const OBJECTIVES = ["throughput", "latency"] as const;
export type Objective = (typeof OBJECTIVES)[number];

export interface ServingOptions {
  readonly quant: Quant;
  readonly contextTokens: number;
  /** Absent: sized from memory. */
  readonly kvTokens?: number;
  readonly kvType?: KvChoice;
  readonly objective: Objective;
}

export interface Requirements extends ServingOptions {
  readonly footprints: Readonly<Record<Kernels, Footprint>>;
  /** For CPU nodes whose `keptModels` have this name. */
  readonly kept?: { readonly name: string; readonly footprint: Footprint };
}

/** What decides a model's footprint on a node, and whether the node can run it. */
export interface Holder {
  readonly device: string;
  readonly maxBufferBytes?: number;
  readonly lacksExperts?: boolean;
  readonly keptModels?: readonly string[];
}

export function requirementsOf(model: Model, options: ServingOptions): Requirements {
  const { quant, contextTokens, kvTokens, kvType, objective } = options;
  const footprint = (kernels: Kernels, kept?: Unit[]): Footprint =>
    footprintOf(model, { quant, kvType, kernels, kept }, contextTokens);
  const footprints = { cpu: footprint("cpu"), gpu: footprint("gpu") };
  const earlier = footprint("cpu", unitsOf(model.spec, { start: 0, end: model.spec.layers }));
  const kept = {
    name: keptModelName(model.manifest.fingerprint, quant),
    // Such a node may yet have a new head, which at int4 is the larger.
    footprint: { ...earlier, headBytes: Math.max(earlier.headBytes, footprints.cpu.headBytes) },
  };
  return { footprints, kept, contextTokens, kvTokens, kvType, objective, quant };
}

export function footprintOn({ device, keptModels }: Holder, { footprints, kept }: Requirements): Footprint {
  const { kernels } = traitsOf(device);
  return kernels === "cpu" && kept && keptModels?.includes(kept.name) ? kept.footprint : footprints[kernels];
}

/** The operations a second that these times come to, for each token of a reply. A multiply-add is two. */
export function measuredFlops(times: LayerTimes, { footprints: { cpu } }: Requirements): number {
  return (2000 * cpu.blocks[typicalLayer(cpu)].work) / replyTokenMs(times);
}

/** The smallest KV pool with which the model can be served. */
export function leastKvTokens({ kvTokens, contextTokens }: Requirements): number {
  return kvTokens ?? contextTokens;
}

/** The largest KV pool that the device's buffers hold, beside the part for direct calls. */
export function mostKvTokens({ device, maxBufferBytes }: Holder, requirements: Requirements): number {
  const footprint = footprintOn({ device }, requirements);
  return maxPoolTokens(footprint, { ...parseDevice(device), maxBufferBytes }) - DIRECT_CALL_TOKENS;
}

/** Why a device can hold no layer of this model, however much memory it has. */
export function obstacleTo(model: Model, requirements: Requirements, holder: Holder): string | undefined {
  const { device, lacksExperts } = holder;
  const most = mostKvTokens(holder, requirements);
  const tooSmall = `a ${device} buffer holds ${most} tokens of this model's KV at most; lower --context or --kv-tokens`;
  const obstacle = deviceObstacle(model, { ...parseDevice(device), lacksExperts });
  return obstacle ?? (most < leastKvTokens(requirements) ? tooSmall : undefined);
}
