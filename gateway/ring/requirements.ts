// What serving a model asks of the nodes.
import { type Kernels, parseDevice, traitsOf } from "../../shared/devices.js";
import type { LayerTimes } from "../../shared/generated/ring_service.js";
import { replyTokenMs, typicalLayer } from "../../shared/layer-times.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { longestDefaultContext } from "../../shared/model/context.js";
import { deviceObstacle } from "../../shared/model/device-support.js";
import { type Footprint, footprintsOf, maxPoolTokens } from "../../shared/model/footprint.js";
import { type KvChoice, keptModelName, type Quant } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import type { Portion } from "../../shared/model/portion.js";
import { type Unit, unitsOf } from "../../shared/model/weights.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { type Slicing, slicingOf } from "./slicing.js";

export const OBJECTIVES = ["throughput", "latency"] as const;
export type Objective = (typeof OBJECTIVES)[number];

export interface ServingOptions {
  readonly quant: Quant;
  readonly contextTokens: number;
  /** The user named no context, so `contextTokens` is only the least. */
  readonly growsContext?: boolean;
  /** Absent: sized from memory. */
  readonly kvTokens?: number;
  readonly kvType?: KvChoice;
  readonly objective: Objective;
  /** The members of each group. Absent: groups form where they pay, if the objective is latency. */
  readonly tensorParallel?: number;
}

export interface Requirements extends ServingOptions {
  readonly footprints: Readonly<Record<Kernels, Footprint>>;
  /** For CPU nodes whose `keptModels` have this name. */
  readonly kept?: { readonly name: string; readonly footprint: Footprint };
  /** Set when groups are wanted. A string says why there can be none. */
  readonly slicing?: Slicing | string;
  /** Set when each plan chooses its own context, from `contextTokens` up. */
  readonly longer?: { readonly mostTokens: number; at(contextTokens: number): Requirements };
}

/** A plan's KV pool, and the longest sequence that it takes. */
export interface PoolSize {
  readonly kvTokens: number;
  readonly contextTokens: number;
}

/** What decides a model's footprint on a node, and whether the node can run it. */
export interface Holder {
  readonly device: string;
  readonly maxBufferBytes?: number;
  readonly lacksExperts?: boolean;
  readonly keptModels?: readonly string[];
  /** Set for a group, whose memory is counted as if each member's share were the whole. */
  readonly asGroup?: { readonly firstShare: number; readonly leastShare: number; readonly headBytes: number };
}

export function requirementsOf(model: Model, options: ServingOptions): Requirements {
  const { quant, kvTokens, kvType, objective, tensorParallel } = options;
  const { spec, manifest } = model;
  const on = (kernels: Kernels, kept?: Unit[]): ((contextTokens: number) => Footprint) =>
    footprintsOf(model, { quant, kvType, kernels, kept });
  const [cpu, gpu, earlier] = [on("cpu"), on("gpu"), on("cpu", unitsOf(spec, { start: 0, end: spec.layers }))];
  const wantsGroups = tensorParallel === undefined ? objective === "latency" : tensorParallel > 1;
  const slicing = wantsGroups ? slicingOf(model, options) : undefined;
  const known = new Map<number, Requirements>();
  function at(contextTokens: number): Requirements {
    const footprints = { cpu: cpu(contextTokens), gpu: gpu(contextTokens) };
    const footprint = earlier(contextTokens);
    const kept = {
      name: keptModelName(manifest.fingerprint, quant),
      // Such a node may yet have a new head, which at int4 is the larger.
      footprint: { ...footprint, headBytes: Math.max(footprint.headBytes, footprints.cpu.headBytes) },
    };
    return { footprints, kept, contextTokens, kvTokens, kvType, objective, tensorParallel, slicing, quant };
  }
  function remembered(contextTokens: number): Requirements {
    const requirements = known.get(contextTokens) ?? at(contextTokens);
    known.set(contextTokens, requirements);
    return requirements;
  }
  const mostTokens = Math.min(longestDefaultContext(spec), kvTokens ?? Infinity);
  const grows =
    options.growsContext && mostTokens > options.contextTokens && capabilitiesOfModel(spec).includes("completion");
  return { ...at(options.contextTokens), longer: grows ? { mostTokens, at: remembered } : undefined };
}

/** What the model asks of the nodes at a plan's own context. */
export function withContext(requirements: Requirements, contextTokens: number): Requirements {
  const { longer, kvTokens } = requirements;
  return longer ? { ...longer.at(contextTokens), kvTokens } : requirements;
}

/** With this many more bytes in each layer, as adapters take. */
export function withLayerBytes(requirements: Requirements, bytes: readonly number[]): Requirements {
  const { footprints, kept, longer } = requirements;
  const larger = (footprint: Footprint): Footprint => ({
    ...footprint,
    blocks: footprint.blocks.map((block, layer) => ({ ...block, bytes: block.bytes + bytes[layer] })),
  });
  return {
    ...requirements,
    footprints: { cpu: larger(footprints.cpu), gpu: larger(footprints.gpu) },
    kept: kept && { ...kept, footprint: larger(kept.footprint) },
    longer: longer && { ...longer, at: (contextTokens) => withLayerBytes(longer.at(contextTokens), bytes) },
  };
}

/** For a model that must stay on plain stages just now. */
export function withoutGroups(requirements: Requirements, reason: string | undefined): Requirements {
  return requirements.slicing && reason ? { ...requirements, slicing: reason } : requirements;
}

export function footprintOn(
  { device, keptModels, asGroup }: Holder,
  requirements: Requirements,
  slice?: Portion,
): Footprint {
  const { footprints, kept, slicing, contextTokens } = requirements;
  if (slice && typeof slicing === "object") return slicing.footprintOf(slice, contextTokens);
  if (asGroup) {
    // Each member has the whole of its scratch, and the first has the whole embedding.
    const { scratchBytes, embeddingBytes } = footprints.cpu;
    return {
      ...footprints.cpu,
      scratchBytes: scratchBytes / asGroup.leastShare,
      headBytes: asGroup.headBytes,
      embeddingBytes: embeddingBytes / asGroup.firstShare,
    };
  }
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
