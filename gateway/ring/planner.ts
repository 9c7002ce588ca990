// Chooses the plan that the ring should have now: placement, over the nodes that may be used and within their limits.
import { formatBytes } from "../../shared/format.js";
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { rangeWork } from "../../shared/model/footprint.js";
import { nodeLabel } from "../../shared/node-label.js";
import { sum } from "../../shared/sum.js";
import type { Member } from "./member.js";
import { MemoryLimits } from "./memory-limits.js";
import { bestFit, type Candidate, type Demand, type Shortfall, shortfallOf } from "./placement.js";
import { type Choice, plannedBytes } from "./plan.js";
import type { Roster } from "./roster.js";
import { speedsOf } from "./speeds.js";

/** Nodes that come and go are not waited for to settle when the ring would be this many times slower without them. */
const WORTH_A_RISK = 10;

type Offer = Candidate & { readonly member: Member };

export class Planner {
  readonly limits: MemoryLimits;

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
    return bold && WORTH_A_RISK * this.stepTimeOf(bold) < this.stepTimeOf(steady) ? bold : steady;
  }

  /** A limit on a node's layers gives way, once it may be retried, when the model fits no other way. */
  choose(members: readonly Member[], nowMs: number): Choice | undefined {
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

  /** Why `choose` found nothing. */
  shortfall(members: readonly Member[], nowMs: number): Shortfall {
    return shortfallOf(this.offers(members, nowMs, true), this.demandOn(members, nowMs));
  }

  /** Why each of `members` that `choice` leaves out gets no layers, where its speed or its memory is the cause. */
  explainStandbys(members: readonly Member[], { stages }: Choice, nowMs: number): Map<Member, string> {
    const speeds = new Map(speedsOf(members).map((speed, index) => [members[index], speed]));
    const speedOf = (member: Member): number => speeds.get(member) ?? 0;
    const holders = stages.map(({ node }) => node);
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
      } else if (ratio > 1) {
        const times = ratio.toLocaleString("en", { maximumSignificantDigits: 2 });
        reasons.set(node, `it is ${times} times slower than ${nodeLabel(fastest.id)}, and would slow the ring`);
      }
    }
    return reasons;
  }

  private stepTimeOf({ stages }: Choice): number {
    return sum(stages.map(({ node, layers }) => rangeWork(this.demand.footprints.cpu, layers) / node.flops));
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
