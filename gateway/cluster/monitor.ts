// What the ring is doing and has lately done, gathered for the people and programs that watch it.
import { EventEmitter } from "node:events";
import { counted } from "../../shared/format.js";
import { sum } from "../../shared/sum.js";
import type { NodeView, RingEvent, TopologyView } from "../../shared/topology-view.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { NodeStatus, OpaqueStatus } from "../../shared/wire/status.js";
import { shareMemory } from "../ring/budgets.js";
import type { Member } from "../ring/member.js";
import type { Demand } from "../ring/placement.js";
import { type Plan, plannedBytes } from "../ring/plan.js";
import type { Coordinator } from "./cluster.js";

const MAX_EVENTS = 50;

export type RingView = Pick<
  TopologyView,
  "epoch" | "state" | "reason" | "missing_bytes" | "uptime_ms" | "link_ms" | "nodes" | "events"
>;

interface MonitorEvents {
  download: [];
  steps: [node: string, durationsMs: readonly number[]];
  /** The ring serves again, this long after a fault was noticed. */
  recovered: [outageMs: number];
  event: [event: RingEvent];
}

export class RingMonitor extends EventEmitter<MonitorEvents> {
  recoveries = 0;
  private readonly downloads = new WeakMap<Member, NodeView["download"]>();
  private readonly reports = new WeakMap<Member, NodeStatus & { readonly meanStepMs?: number }>();
  private readonly events: RingEvent[] = [];
  private readonly startedMs = performance.now();
  private faultMs: number | undefined;
  private lastEpoch = 0;

  constructor(
    private readonly ring: Coordinator,
    private readonly demand: Demand,
  ) {
    super();
    ring.on("live", (plan) => this.onLive(plan));
    ring.on("notice", (text) => this.note("notice", text));
    ring.on("fault", (text) => this.note("fault", text));
    ring.on("down", ({ fault }) => {
      if (fault) this.faultMs = performance.now();
    });
  }

  record(status: OpaqueStatus): void {
    const member = this.ring.members.find(({ instance }) => instance === status.instance);
    if (!member) return;
    if (status.type === "download_progress") {
      this.downloads.set(member, { done_bytes: status.done_bytes, total_bytes: status.total_bytes });
      this.emit("download");
      return;
    }
    if (status.gateway_ms !== undefined) this.ring.noteRoundTrip(member, status.gateway_ms);
    const steps = status.step_ms ?? [];
    const meanStepMs = steps.length > 0 ? sum(steps) / steps.length : this.reports.get(member)?.meanStepMs;
    this.reports.set(member, { ...status, meanStepMs });
    this.emit("steps", member.id, steps);
  }

  /** Over every node that is fetching layers for the plan on its way. */
  get download(): { doneBytes: number; totalBytes: number } {
    const all = this.ring.members.flatMap((member) => this.downloads.get(member) ?? []);
    return {
      doneBytes: sum(all.map((each) => each.done_bytes)),
      totalBytes: sum(all.map((each) => each.total_bytes)),
    };
  }

  get nodeIds(): string[] {
    return this.ring.members.map(({ id }) => id);
  }

  view(): RingView {
    const { plan, members, status } = this.ring;
    const holders = plan?.stages.map(({ node }) => node) ?? [];
    const nodes = [...new Set([...holders, ...members])];
    // A standby takes none of a holder's memory.
    const [held, offered] = [holders, nodes].map((group) => shareMemory(group.map((node) => this.ring.memoryOf(node))));
    return {
      epoch: plan?.epoch ?? this.lastEpoch,
      state: status.state,
      reason: status.reason || undefined,
      missing_bytes: status.missingBytes || undefined,
      uptime_ms: Math.round(performance.now() - this.startedMs),
      link_ms: this.reports.get(holders[0])?.gateway_ms ?? null,
      nodes: nodes.map((node, index) => this.nodeView(node, held[index] ?? offered[index])),
      events: [...this.events],
    };
  }

  private nodeView(node: Member, limitBytes: number): NodeView {
    const { plan } = this.ring;
    const stage = plan?.stages.find((each) => each.node === node);
    const report = this.reports.get(node);
    const feedsNode = stage && stage !== plan?.stages.at(-1);
    return {
      id: node.id,
      address: formatAddress(node.address),
      device: node.device,
      chip: node.chip,
      layers: stage ? { start: stage.layers.start, end: stage.layers.end } : null,
      problem: this.ring.problemOf(node),
      download: this.downloads.get(node),
      memory: {
        limit_bytes: limitBytes,
        planned_bytes: plan && stage ? plannedBytes(this.demand, plan.pages * plan.pageTokens, stage) : 0,
        rss_bytes: report?.rss_bytes ?? null,
      },
      busy: report?.busy ?? null,
      step_ms: (stage && report?.meanStepMs) ?? null,
      link_ms: (feedsNode ? report?.next_ms : report?.gateway_ms) ?? null,
    };
  }

  private onLive({ epoch, stages }: Plan): void {
    this.lastEpoch = epoch;
    for (const member of this.ring.members) this.downloads.delete(member);
    const serving = `serving on ${counted(stages.length, "node")}`;
    if (this.faultMs === undefined) {
      this.note("ready", serving);
      return;
    }
    const outageMs = performance.now() - this.faultMs;
    this.faultMs = undefined;
    this.recoveries++;
    this.emit("recovered", outageMs);
    this.note("ready", `recovered in ${(outageMs / 1000).toFixed(1)} s; ${serving}`);
  }

  private note(kind: RingEvent["kind"], text: string): void {
    const event = { id: (this.events.at(-1)?.id ?? 0) + 1, time: Date.now(), kind, text };
    if (this.events.push(event) > MAX_EVENTS) this.events.shift();
    this.emit("event", event);
  }
}
