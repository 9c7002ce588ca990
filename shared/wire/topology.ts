import { MIB } from "../format.js";
import type { CollectTopologyRequest, DeviceCapabilities, Topology } from "../generated/node_service.js";
import type { Hello } from "../generated/ring_service.js";

export function capabilitiesOf({ device, chip, memory, flops }: Hello): DeviceCapabilities {
  const bytes = Math.min(...memory.map((pool) => pool.bytes));
  const measured = { [device === "cpu" ? "int8" : "fp16"]: flops / 1e12 };
  return { model: device, chip, memory: Math.floor(bytes / MIB), flops: { fp32: 0, fp16: 0, int8: 0, ...measured } };
}

/** What a node that is in no ring answers to CollectTopology. */
export function topologyOfOne(hello: Hello): Topology {
  return { nodes: { [hello.name]: capabilitiesOf(hello) }, peerGraph: {} };
}

/** The part of `whole` within `maxDepth` links of `origin`, not passing through a visited node. */
export function reachableFrom(
  whole: Topology,
  origin: string,
  { visited, maxDepth }: CollectTopologyRequest,
): Topology {
  const skipped = new Set(visited);
  const found = new Set([origin]);
  let frontier = [origin];
  for (let depth = 0; depth < maxDepth && frontier.length > 0; depth++) {
    const peers = frontier.flatMap((id) => whole.peerGraph[id]?.connections ?? []).map(({ toId }) => toId);
    frontier = [...new Set(peers)].filter((id) => !found.has(id) && !skipped.has(id));
    for (const id of frontier) found.add(id);
  }
  const kept = <T>(record: Record<string, T>): Record<string, T> =>
    Object.fromEntries(Object.entries(record).filter(([id]) => found.has(id)));
  return { nodes: kept(whole.nodes), peerGraph: kept(whole.peerGraph) };
}
