// The ring as others see it: over HTTP, and through CollectTopology.
import { EventEmitter } from "node:events";
import type { Topology } from "../../shared/generated/node_service.js";
import type { LayerRange } from "../../shared/model/spec.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { OpaqueStatus } from "../../shared/wire/status.js";
import { capabilitiesOf } from "../../shared/wire/topology.js";
import type { Coordinator, RingStatus } from "./coordinator.js";
import type { Member } from "./member.js";

export const GATEWAY_ID = "gateway";

export interface NodeView {
  readonly id: string;
  readonly address: string;
  readonly device: string;
  /** Null for a standby. */
  readonly layers: LayerRange | null;
  readonly problem?: string;
  readonly download?: { readonly done_bytes: number; readonly total_bytes: number };
}

export interface RingView {
  readonly model: string;
  readonly epoch: number;
  readonly state: RingStatus["state"] | "draining";
  readonly reason?: string;
  readonly missing_bytes?: number;
  /** In the order that a step visits them, then the standbys. */
  readonly nodes: readonly NodeView[];
}

export class RingMonitor extends EventEmitter<{ download: [] }> {
  private readonly downloads = new WeakMap<Member, NodeView["download"]>();
  private lastEpoch = 0;

  constructor(
    private readonly ring: Coordinator,
    private readonly model: string,
  ) {
    super();
    ring.on("live", (plan) => {
      this.lastEpoch = plan.epoch;
      for (const member of ring.members) this.downloads.delete(member);
    });
  }

  record(status: OpaqueStatus): void {
    const member = this.ring.members.find(({ instance }) => instance === status.instance);
    if (!member || status.type !== "download_progress") return;
    this.downloads.set(member, { done_bytes: status.done_bytes, total_bytes: status.total_bytes });
    this.emit("download");
  }

  view(): RingView {
    const { plan, members, status } = this.ring;
    const stages = plan?.stages ?? [];
    const standbys = members.filter((member) => !stages.some(({ node }) => node === member));
    return {
      model: this.model,
      epoch: plan?.epoch ?? this.lastEpoch,
      state: status.state,
      reason: status.reason || undefined,
      missing_bytes: status.missingBytes || undefined,
      nodes: [...stages, ...standbys.map((node) => ({ node, layers: null }))].map(({ node, layers }) => ({
        id: node.id,
        address: formatAddress(node.address),
        device: node.device,
        layers: layers && { start: layers.start, end: layers.end },
        problem: this.ring.problemOf(node),
        download: this.downloads.get(node),
      })),
    };
  }

  /** Each node links to those that it exchanges steps with. A standby, like the gateway, is one link from all. */
  graph(): Topology {
    const { members, plan } = this.ring;
    const ids = members.map(({ id }) => id);
    const order = plan?.stages.map(({ node }) => node.id) ?? [];
    function connections(id: string): { toId: string; description: string }[] {
      const index = order.indexOf(id);
      if (index < 0) return ids.filter((toId) => toId !== id).map((toId) => ({ toId, description: "member" }));
      const standbys = ids.filter((toId) => !order.includes(toId));
      return [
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
}
