// Chooses the arrangement that one replica should have: placement, within the nodes' limits and without those that
// are too far away. It is pure.
import { isDeepStrictEqual } from "node:util";
import { formatBytes, twoFigures } from "../../shared/format.js";
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { typicalLayer } from "../../shared/layer-times.js";
import { rangeWork } from "../../shared/model/footprint.js";
import { fractionOf } from "../../shared/model/portion.js";
import { nodeLabel } from "../../shared/node-label.js";
import { sum } from "../../shared/sum.js";
import { NEGLIGIBLE_DELAY_MS } from "../../shared/wire/status.js";
import { longestFit } from "../ring/context.js";
import { byStage } from "../ring/group-times.js";
import { fitInGroups } from "../ring/grouped-fit.js";
import type { Member } from "../ring/member.js";
import { canFit, type Fit, type Shortfall, shortfallOf } from "../ring/placement.js";
import { type Arrangement, plannedBytes } from "../ring/plan.js";
import { leastKvTokens, type Requirements } from "../ring/requirements.js";
import { speedsOf } from "../ring/speeds.js";
import type { Eligible } from "./eligibility.js";
import { type Holding, holdingOf, type Ledger } from "./ledger.js";

/** A node's link may add this share of a step's computing time. */
const TOLERATED_OF_COMPUTE = 0.25;
/** Or this share of the others' round trip, since long round trips differ by more than short ones. */
const TOLERATED_OF_ROUND_TRIP = 0.5;

/** An arrangement, with the times that it is judged by. */
export interface Proposal extends Arrangement {
  /** For one token. */
  readonly computeMs: number;
  /** A step travels at least to the farthest node and back. What nodes add between themselves is not known. */
  readonly roundTripMs: number;
}

export function stepMsOf({ computeMs, roundTripMs }: Proposal): number {
  return computeMs + Math.max(0, roundTripMs - NEGLIGIBLE_DELAY_MS);
}

function isMuchFarther(farMs: number, nearMs: number, computeMs: number): boolean {
  return (
    farMs - nearMs > Math.max(NEGLIGIBLE_DELAY_MS, TOLERATED_OF_COMPUTE * computeMs, TOLERATED_OF_ROUND_TRIP * nearMs)
  );
}

/** A node's limit counts as one more pool, which it shares with no other. */
export function withLimit(member: Member, pools: readonly MemoryPool[], bytes: number | undefined): MemoryPool[] {
  return bytes === undefined ? [...pools] : [...pools, { id: `${member.instance} limit`, bytes }];
}

/** The nodes with the memory that is left to them. With `retrying`, limits that may be retried are lifted. */
function within(team: readonly Eligible[], ledger: Ledger, retrying: boolean): Eligible[] {
  return team.map((node) => {
    const bytes = retrying && node.limit?.mayRetry ? undefined : node.limit?.bytes;
    return { ...node, memory: withLimit(node.member, ledger.left(node.memory), bytes) };
  });
}

/** The nodes that are much nearer than the farthest in `proposal`. Undefined if that drops a required or pinned one. */
function nearerThan({ stages, roundTripMs, computeMs }: Proposal, team: readonly Eligible[]): Eligible[] | undefined {
  const nearer = team.filter(({ distanceMs }) => isMuchFarther(roundTripMs, distanceMs, computeMs));
  const dropped = team.filter((node) => !nearer.includes(node) && stages.some((stage) => stage.node === node.member));
  const isSpared = ({ required, pinned }: Eligible): boolean =>
    !required && (!pinned || nearer.some((other) => isDeepStrictEqual(other.pinned, pinned)));
  return nearer.length > 0 && dropped.every(isSpared) ? nearer : undefined;
}

export class Planner {
  /** `keptTokens` is the context that the model has had so far. */
  constructor(
    private readonly requirements: Requirements,
    private readonly keptTokens?: number,
  ) {}

  fits(team: readonly Eligible[], ledger: Ledger): boolean {
    return canFit(within(team, ledger, true), this.requirementsOn(team));
  }

  /** As `fits`, without trying again what a node has run out of memory with. */
  fitsWithinLimits(team: readonly Eligible[], ledger: Ledger): boolean {
    return canFit(within(team, ledger, false), this.requirementsOn(team));
  }

  /** Does without the farthest nodes, for as long as the rest can serve and make a step quicker. */
  place(team: readonly Eligible[], ledger: Ledger, spareShare: number): Proposal | undefined {
    let best = this.fit(team, ledger, spareShare);
    while (best) {
      const nearer = nearerThan(best, team);
      const other = nearer && this.fit(nearer, ledger, spareShare);
      if (!other || stepMsOf(other) >= stepMsOf(best)) break;
      best = other;
    }
    return best;
  }

  /** Why `place` found nothing. */
  shortfall(team: readonly Eligible[], ledger: Ledger): Shortfall {
    return shortfallOf(within(team, ledger, true), this.requirementsOn(team));
  }

  holdingsOf(arrangement: Arrangement): Holding[] {
    return arrangement.stages.map((stage) => holdingOf(this.requirements, arrangement, stage));
  }

  /** Why each node that `proposals` leave out gets no layers, where its speed, link or memory is the cause. */
  explainStandbys(nodes: readonly Eligible[], proposals: readonly Proposal[]): Map<Member, string> {
    const { requirements } = this;
    const [{ roundTripMs, computeMs }] = proposals;
    const speeds = new Map(speedsOf(nodes).map((speed, index) => [nodes[index].member, speed]));
    const speedOf = (member: Member): number => speeds.get(member) ?? 0;
    const holders = proposals.flatMap(({ stages }) => stages.map(({ node }) => node));
    const fastest = holders.reduce((a, b) => (speedOf(b) > speedOf(a) ? b : a));
    const layer = typicalLayer(requirements.footprints.cpu);
    const reasons = new Map<Member, string>();
    for (const { member, pinned, settled, reserveFor, memory, distanceMs } of nodes) {
      if (holders.includes(member) || pinned || !settled) continue;
      const needed = plannedBytes(requirements, leastKvTokens(requirements), member, { start: layer, end: layer + 1 });
      const ratio = speedOf(fastest) / speedOf(member);
      if (memory.some(({ bytes }) => bytes < needed)) {
        reasons.set(member, `it has less than the ${formatBytes(needed)} of memory that one layer needs`);
      } else if (reserveFor) {
        const other = nodeLabel(reserveFor.id);
        const lead = speedOf(reserveFor) / speedOf(member);
        const pace = lead > 1 ? `${twoFigures(lead)} times slower than` : "no faster than";
        reasons.set(member, `it is ${pace} ${other} on its machine, so it is kept for when its memory is needed`);
      } else if (isMuchFarther(distanceMs, roundTripMs, computeMs)) {
        reasons.set(
          member,
          `its round trip to the gateway takes ${Math.round(distanceMs)} ms, and would slow the ring`,
        );
      } else if (ratio > 1) {
        const times = twoFigures(ratio);
        reasons.set(member, `it is ${times} times slower than ${nodeLabel(fastest.id)}, and would slow the ring`);
      }
    }
    return reasons;
  }

  /** A limit on a node's layers gives way, once it may be retried, when the model fits no other way. */
  private fit(team: readonly Eligible[], ledger: Ledger, spareShare: number): Proposal | undefined {
    const limits = team.flatMap(({ limit }) => limit ?? []);
    const mayRetry = limits.some((limit) => limit.bytes !== undefined && limit.mayRetry);
    const requirements = this.requirementsOn(team);
    const bounds = { keptTokens: this.keptTokens, mostTokens: Math.min(...limits.map(({ kvTokens }) => kvTokens)) };
    const fitWithin = (retrying: boolean): Fit<Eligible> | undefined =>
      fitInGroups(within(team, ledger, retrying), requirements, (nodes) =>
        longestFit(nodes, requirements, spareShare, bounds),
      );
    const found = fitWithin(false) ?? (mayRetry ? fitWithin(true) : undefined);
    if (!found) return undefined;
    const { stages } = found;
    // A multiply-add is two operations.
    const timesMs = byStage(stages).map(
      ([{ node, layers, slice }]) =>
        (2000 * fractionOf(slice) * rangeWork(requirements.footprints.cpu, layers)) / node.flops,
    );
    return {
      stages: stages.map((stage) => ({ ...stage, node: stage.node.member })),
      grouping: found.grouping,
      kvTokens: Math.min(found.kvTokens, bounds.mostTokens),
      contextTokens: found.contextTokens,
      squeezed: limits.length > 0,
      computeMs: sum(timesMs),
      roundTripMs: Math.max(...stages.map(({ node }) => node.distanceMs)),
    };
  }

  private requirementsOn(team: readonly Eligible[]): Requirements {
    const { kvTokens } = this.requirements;
    if (kvTokens === undefined) return this.requirements;
    return {
      ...this.requirements,
      kvTokens: Math.min(kvTokens, ...team.map(({ limit }) => limit?.kvTokens ?? Infinity)),
    };
  }
}
