// One arrangement of nodes into a pipeline, and what follows from it.
import { traitsOf } from "../../shared/devices.js";
import type { Adapter, Assignment, Peer } from "../../shared/generated/ring_service.js";
import { rangeBytes } from "../../shared/model/footprint.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { leads, type Portion } from "../../shared/model/portion.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { type StepLimits, stepLimitsOf } from "../../shared/step-limits.js";
import { isLoopback } from "../../shared/wire/address.js";
import { byStage } from "./group-times.js";
import type { Member } from "./member.js";
import type { Grouping, StageOf } from "./placement.js";
import { footprintOn, type Holder, type PoolSize, type Requirements } from "./requirements.js";

export type PlannedStage = StageOf<Member>;

/** What the planner chooses for one replica. */
export interface Arrangement extends PoolSize {
  readonly stages: readonly PlannedStage[];
  /** Its KV pool is cut because a node ran out of memory. */
  readonly squeezed: boolean;
  readonly grouping?: Grouping;
}

/** An arrangement as the nodes are told of it. */
export interface Plan extends Arrangement {
  readonly epoch: number;
  readonly adapters: readonly Adapter[];
  readonly pages: number;
  readonly pageTokens: number;
  readonly stepLimits: StepLimits;
}

export function planOf(
  epoch: number,
  { stages, kvTokens, contextTokens, squeezed, grouping }: Arrangement,
  adapters: readonly Adapter[],
): Plan {
  const traits = stages.map(({ node }) => traitsOf(node.device));
  const pageTokens = Math.max(...traits.map((each) => each.pageTokens));
  const pages = pagesFor(kvTokens, pageTokens);
  return {
    epoch,
    adapters,
    stages,
    kvTokens,
    contextTokens,
    squeezed,
    grouping,
    pageTokens,
    pages,
    stepLimits: stepLimitsOf(traits),
  };
}

/** Whether a plan can run a sequence with this adapter. Every plan can run one with none. */
export function hasAdapter(plan: Plan | undefined, fingerprint: string | undefined): boolean {
  return plan !== undefined && (!fingerprint || plan.adapters.some((adapter) => adapter.fingerprint === fingerprint));
}

export function uses(plan: Arrangement | undefined, member: Member): boolean {
  return plan?.stages.some(({ node }) => node === member) ?? false;
}

/** Those that a step visits: every single node, and the first member of each group. */
export function hopsOf({ stages }: Arrangement): PlannedStage[] {
  return stages.filter(({ slice }) => leads(slice));
}

/** Where the stage at `index` sends its steps on to. Undefined for the last, and for those that follow in a group. */
export function nextAfter({ stages }: Arrangement, index: number): Member | undefined {
  return leads(stages[index].slice) ? stages.slice(index + 1).find(({ slice }) => leads(slice))?.node : undefined;
}

export function hasGroups(plan: Arrangement | undefined): boolean {
  return plan?.stages.some(({ slice }) => slice) ?? false;
}

export function sameStages(plan: Arrangement | undefined, { stages }: Arrangement): boolean {
  const same = ({ node, layers, slice }: PlannedStage, index: number): boolean =>
    node === stages[index].node && layers.end === stages[index].layers.end && slice?.end === stages[index].slice?.end;
  return plan?.stages.length === stages.length && plan.stages.every(same);
}

/** As `sameStages`, but a node that has joined again counts as the same. */
export function sameProcesses(a: Arrangement, b: Arrangement): boolean {
  const summary = ({ stages }: Arrangement): string =>
    stages.map(({ node, layers, slice }) => [node.instance, layers.end, slice?.end]).join();
  return summary(a) === summary(b);
}

/** A node that the gateway sees on loopback is on the gateway's machine, which others know by its own address. */
export function peerOf({ id, instance, address, advertisedHost }: Member, fromHost: string): Peer {
  const viaGateway = !advertisedHost && isLoopback(address.host) && !isLoopback(fromHost);
  return { id, instance, host: viaGateway ? "" : address.host, port: address.port };
}

export function assignmentOf(plan: Plan, index: number, model: number): Assignment {
  const { epoch, stages, pages, pageTokens, contextTokens } = plan;
  const { node, layers, slice } = stages[index];
  const peerFor = (member: Member): Peer => peerOf(member, node.address.host);
  const next = nextAfter(plan, index);
  const members = byStage(stages).find((stage) => stage.includes(stages[index])) ?? [];
  const group = slice && {
    members: members.map((member) => peerFor(member.node)),
    rank: members.indexOf(stages[index]),
    start: slice.start,
    end: slice.end,
  };
  return {
    epoch,
    model,
    layers,
    pages,
    pageTokens,
    contextTokens,
    next: next && peerFor(next),
    group,
    adapters: { values: [...plan.adapters] },
  };
}

export function plannedBytes(
  requirements: Requirements,
  kvTokens: number,
  holder: Holder,
  layers: LayerRange,
  slice?: Portion,
): number {
  return rangeBytes(footprintOn(holder, requirements, slice), layers, kvTokens);
}
