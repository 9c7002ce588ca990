// What the cluster is doing and has lately done, gathered for the people and programs that watch it.
import { EventEmitter } from "node:events";
import { counted } from "../../shared/format.js";
import type { Report } from "../../shared/generated/ring_service.js";
import { sum } from "../../shared/sum.js";
import type { NodeView, RingEvent, RingView, TopologyView } from "../../shared/topology-view.js";
import { formatAddress } from "../../shared/wire/address.js";
import { shareMemory } from "../ring/budgets.js";
import { groupingView } from "../ring/grouped-fit.js";
import type { Member } from "../ring/member.js";
import { hasGroups, nextAfter, type Plan, plannedBytes, uses } from "../ring/plan.js";
import { withContext } from "../ring/requirements.js";
import type { Ring } from "../ring/ring.js";
import type { Cluster } from "./cluster.js";
import type { Deployment } from "./deployment.js";
import { withLimit } from "./planner.js";
import type { ModelStatus } from "./reasons.js";

const MAX_EVENTS = 50;

export type ModelView = Pick<
  TopologyView,
  "epoch" | "state" | "reason" | "missing_bytes" | "uptime_ms" | "link_ms" | "nodes" | "events"
>;

interface Load {
  readonly running: number;
  readonly waiting: number;
  readonly pages: number;
  readonly usedPages: number;
  readonly cachedPages: number;
}

export function loadView({ running, waiting, usedPages, cachedPages, pages }: Load): RingView["load"] {
  return { running, waiting, used_pages: usedPages, cached_pages: cachedPages, pages };
}

interface MonitorEvents {
  steps: [deployment: Deployment, node: string, durationsMs: readonly number[]];
  /** A ring serves again, this long after a fault was noticed. */
  recovered: [deployment: Deployment, outageMs: number];
  event: [event: RingEvent];
}

/** What is remembered of one model. */
interface History {
  recoveries: number;
  lastEpoch: number;
  /** Over the last second in which the node ran any of its steps. */
  readonly meanStepMs: WeakMap<Member, number>;
}

function statusOf(ring: Ring, deployment: Deployment): Pick<ModelStatus, "state" | "reason"> {
  if (ring.isLive || !deployment.isLive) return deployment.status;
  if (ring.pending) return { state: "loading", reason: "the nodes are loading the model" };
  return { state: "waiting", reason: "there are too few nodes, or too little memory, for this replica" };
}

export class ClusterMonitor extends EventEmitter<MonitorEvents> {
  private readonly reports = new WeakMap<Member, Report>();
  private readonly histories = new WeakMap<Deployment, History>();
  private readonly events: RingEvent[] = [];
  private readonly startedMs = performance.now();

  constructor(private readonly cluster: Cluster) {
    super();
    cluster.on("notice", (text) => this.note("notice", text));
    cluster.on("fault", (text) => this.note("fault", text));
    cluster.on("report", (member, report) => this.onReport(member, report));
    cluster.on("added", (deployment) => this.watch(deployment));
    for (const deployment of cluster.deployments) this.watch(deployment);
  }

  get nodeIds(): string[] {
    return this.cluster.members.map(({ id }) => id);
  }

  recoveriesOf(deployment: Deployment): number {
    return this.historyOf(deployment).recoveries;
  }

  note(kind: RingEvent["kind"], text: string): void {
    const event = { id: (this.events.at(-1)?.id ?? 0) + 1, time: Date.now(), kind, text };
    if (this.events.push(event) > MAX_EVENTS) this.events.shift();
    this.emit("event", event);
  }

  view(deployment: Deployment): ModelView {
    const { state, reason, missingBytes } = deployment.status;
    const plans = deployment.rings
      .toSorted((a, b) => Number(b.isLive) - Number(a.isLive))
      .flatMap(({ plan }) => plan ?? []);
    const nodes = [
      ...new Set([...plans.flatMap(({ stages }) => stages.map(({ node }) => node)), ...this.cluster.members]),
    ];
    const limits = this.limitsOf(deployment);
    return {
      epoch: plans.at(0)?.epoch ?? this.historyOf(deployment).lastEpoch,
      // Released clients know no other states.
      state: state === "swapped" ? "waiting" : state,
      reason: reason || undefined,
      missing_bytes: missingBytes || undefined,
      uptime_ms: Math.round(performance.now() - this.startedMs),
      link_ms: this.linkMsOf(plans.at(0)),
      nodes: nodes.map((node) =>
        this.nodeView(
          node,
          deployment,
          plans.find((plan) => uses(plan, node)),
          limits,
        ),
      ),
      events: [...this.events],
    };
  }

  /** One for each replica that has a plan or was asked for by number, and at least one. */
  ringViews(deployment: Deployment, loadOf: (ring: Ring) => Load): RingView[] {
    const { rings, options, name, isLive } = deployment;
    const planned = rings.filter(({ plan }) => plan);
    const shown = isLive && options.replicas !== "auto" ? rings : planned.length > 0 ? planned : rings.slice(0, 1);
    const limits = this.limitsOf(deployment);
    return shown.map((ring) => {
      const { state, reason } = statusOf(ring, deployment);
      const plan = state === "swapped" ? undefined : ring.plan;
      return {
        model: name,
        state,
        reason: reason || undefined,
        epoch: (plan ?? ring.latest)?.epoch ?? 0,
        layers: options.requirements.footprints.cpu.layers,
        link_ms: this.linkMsOf(plan),
        nodes: plan?.stages.map(({ node }) => this.nodeView(node, deployment, plan, limits)) ?? [],
        tensor_parallel: groupingView(
          plan && !hasGroups(plan) && ring.whyPlain ? { whyPlain: ring.whyPlain } : plan?.grouping,
        ),
        load: loadView(loadOf(ring)),
      };
    });
  }

  /** Each member's share of its machine, for all models together. A standby takes none of a holder's memory. */
  private limitsOf({ eligibility }: Deployment): Map<Member, number> {
    const { members, deployments } = this.cluster;
    const holders = members.filter((member) => deployments.some(({ replicas }) => replicas.uses(member)));
    const memoryOf = (member: Member): Member["memory"] =>
      withLimit(member, member.memory, eligibility.limitOf(member)?.bytes);
    const shares = [members, holders].flatMap((group) =>
      shareMemory(group.map(memoryOf)).map((bytes, index): [Member, number] => [group[index], bytes]),
    );
    return new Map(shares);
  }

  private linkMsOf(plan: Plan | undefined): number | null {
    return (plan && this.reports.get(plan.stages[0].node)?.gatewayMs) ?? null;
  }

  private nodeView(
    node: Member,
    deployment: Deployment,
    plan: Plan | undefined,
    limits: Map<Member, number>,
  ): NodeView {
    const stage = plan?.stages.find((each) => each.node === node);
    const { device, chip } = node;
    const report = this.reports.get(node);
    const download = deployment.downloads.get(node);
    const feedsNode = plan && stage && nextAfter(plan, plan.stages.indexOf(stage));
    const nextMs = report?.stages.find(({ model }) => model === deployment.id)?.nextMs;
    const { requirements } = deployment;
    return {
      id: node.id,
      address: formatAddress(node.address),
      device,
      chip,
      layers: stage ? { start: stage.layers.start, end: stage.layers.end } : null,
      slice: stage?.slice,
      problem: deployment.problemOf(node),
      download: download && { done_bytes: download.doneBytes, total_bytes: download.totalBytes },
      memory: {
        limit_bytes: limits.get(node) ?? 0,
        planned_bytes:
          plan && stage
            ? plannedBytes(
                withContext(requirements, plan.contextTokens),
                plan.pages * plan.pageTokens,
                node,
                stage.layers,
                stage.slice,
              )
            : 0,
        rss_bytes: report?.rssBytes ?? null,
      },
      busy: report?.busy ?? null,
      step_ms: (stage && this.historyOf(deployment).meanStepMs.get(node)) ?? null,
      link_ms: (feedsNode ? nextMs : report?.gatewayMs) ?? null,
    };
  }

  private historyOf(deployment: Deployment): History {
    const history = this.histories.get(deployment) ?? { recoveries: 0, lastEpoch: 0, meanStepMs: new WeakMap() };
    this.histories.set(deployment, history);
    return history;
  }

  private onReport(member: Member, report: Report): void {
    this.reports.set(member, report);
    for (const deployment of this.cluster.deployments) {
      const stepMs = report.stages.find(({ model }) => model === deployment.id)?.stepMs ?? [];
      if (stepMs.length === 0) continue;
      this.historyOf(deployment).meanStepMs.set(member, sum(stepMs) / stepMs.length);
      this.emit("steps", deployment, member.id, stepMs);
    }
  }

  private watch(deployment: Deployment): void {
    const faultsMs = new Map<Ring, number>();
    deployment.on("swapped", () => faultsMs.clear());
    for (const ring of deployment.rings) {
      ring.on("down", ({ fault }) => fault && faultsMs.set(ring, performance.now()));
      // Ahead of the deployment's own listener, so that those who wait for it to be live find the event.
      ring.prependListener("live", (plan) => {
        this.onLive(deployment, ring, plan, faultsMs.get(ring));
        faultsMs.delete(ring);
      });
    }
  }

  private onLive(deployment: Deployment, ring: Ring, { epoch, stages }: Plan, faultMs: number | undefined): void {
    const history = this.historyOf(deployment);
    history.lastEpoch = epoch;
    let text = `serving on ${counted(stages.length, "node")}`;
    if (faultMs !== undefined) {
      const outageMs = performance.now() - faultMs;
      history.recoveries++;
      this.emit("recovered", deployment, outageMs);
      text = `recovered in ${(outageMs / 1000).toFixed(1)} s; ${text}`;
    }
    if (deployment.rings.length > 1) text = `${text} (replica ${deployment.rings.indexOf(ring) + 1})`;
    this.note("ready", this.cluster.about(deployment, text));
  }
}
