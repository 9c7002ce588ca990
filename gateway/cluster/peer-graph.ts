// The oldest model's first ring, as CollectTopology gives it.
import type { Topology } from "../../shared/generated/node_service.js";
import { capabilitiesOf } from "../../shared/wire/topology.js";
import { byStage } from "../ring/group-times.js";
import type { Cluster } from "./cluster.js";

export const GATEWAY_ID = "gateway";

/** Each node links to those that it exchanges steps with. A standby, like the gateway, is one link from all. */
export function peerGraph({ members, deployments }: Cluster): Topology {
  const ids = members.map(({ id }) => id);
  const plan = deployments.at(0)?.rings.find((ring) => ring.plan)?.plan;
  const stages = byStage(plan?.stages ?? []).map((stage) => stage.map(({ node }) => node.id));
  const order = stages.map(([first]) => first);
  function connections(id: string): { toId: string; description: string }[] {
    const stage = stages.find((each) => each.includes(id));
    if (!stage) return ids.filter((toId) => toId !== id).map((toId) => ({ toId, description: "member" }));
    const group = stage.filter((toId) => toId !== id).map((toId) => ({ toId, description: "group" }));
    const index = order.indexOf(id);
    if (index < 0) return group;
    const standbys = ids.filter((toId) => !stages.flat().includes(toId));
    return [
      ...group,
      ...order.slice(index + 1, index + 2).map((toId) => ({ toId, description: "next" })),
      ...order.slice(Math.max(0, index - 1), index).map((toId) => ({ toId, description: "previous" })),
      ...standbys.map((toId) => ({ toId, description: "standby" })),
    ];
  }
  return {
    nodes: Object.fromEntries(members.map((member) => [member.id, capabilitiesOf(member)])),
    peerGraph: Object.fromEntries([GATEWAY_ID, ...ids].map((id) => [id, { connections: connections(id) }])),
  };
}
