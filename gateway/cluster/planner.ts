// Chooses the plan that the ring should have now: placement, over the nodes that may be used and within their limits.
import { isDeepStrictEqual } from "node:util";
import { formatBytes } from "../../shared/format.js";
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { rangeWork } from "../../shared/model/footprint.js";
import { nodeLabel } from "../../shared/node-label.js";
import { sum } from "../../shared/sum.js";
import { NEGLIGIBLE_DELAY_MS } from "../../shared/wire/status.js";
import type { Member } from "../ring/member.js";
import { bestFit, type Candidate, type Demand, type Shortfall, shortfallOf } from "../ring/placement.js";
import { type Choice, plannedBytes } from "../ring/plan.js";
import { speedsOf } from "../ring/speeds.js";
import { Distances } from "./distances.js";
import { MemoryLimits } from "./memory-limits.js";
import type { Roster } from "./roster.js";

/** Nodes that come and go are not waited for to settle when the ring would be this many times slower without them. */
const WORTH_A_RISK = 10;
/** A node's link may add this share of a step's computing time. */
const TOLERATED_OF_COMPUTE = 0.25;
/** Or this share of the others' round trip, since long round trips differ by more than short ones. */
const TOLERATED_OF_ROUND_TRIP = 0.5;

type Offer = Candidate & { readonly member: Member };

function isMuchFarther(farMs: number, nearMs: number, computeMs: number): boolean {
  return (
    farMs - nearMs > Math.max(NEGLIGIBLE_DELAY_MS, TOLERATED_OF_COMPUTE * computeMs, TOLERATED_OF_ROUND_TRIP * nearMs)
  );
}

export class Planner {
  readonly limits: MemoryLimits;
  readonly distances = new Distances();

  constructor(
    private readonly demand: Demand,
    private readonly roster: Roster,
    private readonly required: ReadonlySet<string>,
  ) {
    this.limits = new MemoryLimits(demand);
  }

  memoryOf(member: Member, nowMs: number): readonly MemoryPool[] {
    const bytes = this.limits.of(member, nowMs)?.bytes;
    return bytes === undefined ? member.memory : [...member.memory, { id: `${member.instance} limit`, bytes }];
  }

  /** Does without members that are neither trusted nor settled, if the rest can serve. */
  chooseSteadily(usable: readonly Member[], isTrusted: (member: Member) => boolean, nowMs: number): Choice | undefined {
    const settled = usable.filter((member) => isTrusted(member) || this.roster.isSettled(member, nowMs));
    const steady = this.choose(settled, nowMs);
    if (settled.length === usable.length) return steady;
    if (!steady) return this.choose(usable, nowMs);
    const sound = usable.filter((member) => settled.includes(member) || !this.roster.hasFailed(member));
    const bold = this.choose(sound, nowMs);
    return bold && WORTH_A_RISK * this.stepMsOf(bold) < this.stepMsOf(steady) ? bold : steady;
  }

  /** Does without the farthest members, for as long as the rest can serve and make a step quicker. */
  choose(members: readonly Member[], nowMs: number): Choice | undefined {
    let best = this.fit(members, nowMs);
    while (best) {
      const team = this.nearerThan(best, members);
      const nearer = team && this.fit(team, nowMs);
      if (!nearer || this.stepMsOf(nearer) >= this.stepMsOf(best)) break;
      best = nearer;
    }
    return best;
  }

  /** Why `choose` found nothing. */
  shortfall(members: readonly Member[], nowMs: number): Shortfall {
    return shortfallOf(this.offers(members, nowMs, true), this.demandOn(members, nowMs));
  }

  /** Why each of `members` that `choice` leaves out gets no layers, where its speed, link or memory is the cause. */
  explainStandbys(members: readonly Member[], choice: Choice, nowMs: number): Map<Member, string> {
    const [reachMs, computeMs] = [this.reachMsOf(choice), this.computeMsOf(choice)];
    const speeds = new Map(speedsOf(members).map((speed, index) => [members[index], speed]));
    const speedOf = (member: Member): number => speeds.get(member) ?? 0;
    const holders = choice.stages.map(({ node }) => node);
    const fastest = holders.reduce((a, b) => (speedOf(b) > speedOf(a) ? b : a));
    const layer = Math.floor(this.demand.footprints.cpu.layers / 2);
    const reasons = new Map<Member, string>();
    const { kvTokens = this.demand.contextTokens } = this.demand;
    for (const node of members) {
      if (holders.includes(node) || node.pinned || !this.roster.isSettled(node, nowMs)) continue;
      const needed = plannedBytes(this.demand, kvTokens, { node, layers: { start: layer, end: layer + 1 } });
      const ratio = speedOf(fastest) / speedOf(node);
      if (node.memory.some(({ bytes }) => bytes < needed)) {
        reasons.set(node, `it has less than the ${formatBytes(needed)} of memory that one layer needs`);
      } else if (isMuchFarther(this.distances.of(node), reachMs, computeMs)) {
        const ms = Math.round(this.distances.of(node));
        reasons.set(node, `its round trip to the gateway takes ${ms} ms, and would slow the ring`);
      } else if (ratio > 1) {
        const times = ratio.toLocaleString("en", { maximumSignificantDigits: 2 });
        reasons.set(node, `it is ${times} times slower than ${nodeLabel(fastest.id)}, and would slow the ring`);
      }
    }
    return reasons;
  }

  /** A limit on a node's layers gives way, once it may be retried, when the model fits no other way. */
  private fit(members: readonly Member[], nowMs: number): Choice | undefined {
    const limits = members.flatMap((member) => this.limits.of(member, nowMs) ?? []);
    const mayRetry = limits.some(({ bytes, retryAtMs }) => bytes !== undefined && retryAtMs <= nowMs);
    const demand = this.demandOn(members, nowMs);
    const found =
      bestFit(this.offers(members, nowMs, false), demand) ??
      (mayRetry ? bestFit(this.offers(members, nowMs, true), demand) : undefined);
    return (
      found && {
        stages: found.stages.map(({ node, layers }) => ({ node: node.member, layers })),
        kvTokens: Math.min(found.kvTokens, ...limits.map(({ kvTokens }) => kvTokens)),
        squeezed: limits.length > 0,
      }
    );
  }

  /** The members that are much nearer than the farthest in `choice`. Undefined if one that was asked for is not. */
  private nearerThan(choice: Choice, members: readonly Member[]): Member[] | undefined {
    const [reachMs, computeMs] = [this.reachMsOf(choice), this.computeMsOf(choice)];
    const team = members.filter((member) => isMuchFarther(reachMs, this.distances.of(member), computeMs));
    const isSpared = ({ id, pinned }: Member): boolean =>
      !this.required.has(id) && (!pinned || team.some((other) => isDeepStrictEqual(other.pinned, pinned)));
    return team.length > 0 && choice.stages.every(({ node }) => team.includes(node) || isSpared(node))
      ? team
      : undefined;
  }

  /** A step travels at least to the farthest node and back. What nodes add between themselves is not known. */
  private reachMsOf({ stages }: Choice): number {
    return Math.max(...stages.map(({ node }) => this.distances.of(node)));
  }

  /** For one token. A multiply-add is two operations. */
  private computeMsOf({ stages }: Choice): number {
    return sum(stages.map(({ node, layers }) => (2000 * rangeWork(this.demand.footprints.cpu, layers)) / node.flops));
  }

  private stepMsOf(choice: Choice): number {
    return this.computeMsOf(choice) + Math.max(0, this.reachMsOf(choice) - NEGLIGIBLE_DELAY_MS);
  }

  private demandOn(members: readonly Member[], nowMs: number): Demand {
    const { kvTokens } = this.demand;
    if (kvTokens === undefined) return this.demand;
    const limits = members.map((member) => this.limits.of(member, nowMs)?.kvTokens ?? Infinity);
    return { ...this.demand, kvTokens: Math.min(kvTokens, ...limits) };
  }

  private offers(members: readonly Member[], nowMs: number, retrying: boolean): Offer[] {
    return members.map((member) => {
      const { id, flops, device, threads, pinned } = member;
      const isRetried = retrying && (this.limits.of(member, nowMs)?.retryAtMs ?? 0) <= nowMs;
      const memory = isRetried ? member.memory : this.memoryOf(member, nowMs);
      return { member, memory, flops, device, threads, pinned, required: this.required.has(id) };
    });
  }
}
