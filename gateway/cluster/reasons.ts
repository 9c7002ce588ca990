// Keeps, for people, why the ring cannot serve and why a node has no layers. It decides nothing.
import { nodeLabel } from "../../shared/node-label.js";
import type { Member } from "../ring/member.js";
import type { Choice } from "../ring/plan.js";
import type { Planner } from "./planner.js";
import type { Roster } from "./roster.js";

const NO_NODE_YET = "no node has joined yet";

export interface RingStatus {
  /** `loading` and `recovering` mean that a plan is on its way; `waiting`, that none can be made. */
  readonly state: "waiting" | "loading" | "ready" | "recovering";
  /** Why the ring cannot serve; empty when it can. */
  readonly reason: string;
  readonly missingBytes: number;
}

export class Reasons {
  /** Empty unless a fault is why the ring is down. */
  lastFault = "";
  private shortfall = { reason: NO_NODE_YET, missingBytes: 0 };
  private standbys = new Map<Member, string>();

  /** `announce` hears of each reason once, when it begins to apply. */
  constructor(
    private readonly roster: Roster,
    private readonly planner: Planner,
    private readonly announce: (notice: string) => void,
  ) {}

  waiting(): RingStatus {
    return { ...this.shortfall, state: "waiting", reason: this.afterFault(this.shortfall.reason) };
  }

  loading(everLive: boolean): RingStatus {
    const reason = this.afterFault("the nodes are loading the model");
    return { state: everLive ? "recovering" : "loading", reason, missingBytes: 0 };
  }

  noNodes(everLive: boolean): string {
    return everLive || this.lastFault ? "no node is left" : NO_NODE_YET;
  }

  /** Why a member has no layers, or is given less than it offered. */
  problemOf(member: Member, standsBy: boolean, nowMs: number): string | undefined {
    const limit = this.planner.limits.of(member, nowMs);
    const problem = this.roster.problemOf(member, nowMs) ?? (limit && `it ran out of memory, so ${limit.effect}`);
    if (problem || !standsBy) return problem;
    return this.standbys.get(member) ?? this.roster.probationOf(member, nowMs);
  }

  noteChoice(usable: readonly Member[], choice: Choice, nowMs: number): void {
    const standbys = this.planner.explainStandbys(usable, choice, nowMs);
    for (const [member, reason] of standbys) {
      if (!this.standbys.has(member)) this.announce(`${nodeLabel(member.id)} stands by: ${reason}`);
    }
    this.standbys = standbys;
  }

  noteWait(reason: string, missingBytes: number, stillServing: boolean): void {
    if (!stillServing && reason !== this.shortfall.reason) this.announce(`waiting: ${reason}`);
    this.shortfall = { reason, missingBytes };
  }

  private afterFault(what: string): string {
    return this.lastFault ? `${this.lastFault}; ${what}` : what;
  }
}
