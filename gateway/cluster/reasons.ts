// Keeps, for people, why a model cannot serve, why a node has none of its layers, and any advice. It decides nothing.
import { nodeLabel } from "../../shared/node-label.js";
import type { RingState } from "../../shared/topology-view.js";
import type { Member } from "../ring/member.js";

export const NO_NODE_YET = "no node has joined yet";

export interface ModelStatus {
  readonly state: RingState;
  /** Why it cannot serve; empty when it can. */
  readonly reason: string;
  readonly missingBytes: number;
}

export const READY: ModelStatus = { state: "ready", reason: "", missingBytes: 0 };

export class Reasons {
  /** Empty unless a fault is why the model is down. */
  lastFault = "";
  /** Whether it has served since it was added or swapped out. */
  hasServed = false;
  /** Why it has no plan. Undefined when that is about to be decided. */
  private obstacle: ModelStatus | undefined;
  private announced = `waiting: ${NO_NODE_YET}`;
  private standbys = new Map<Member, string>();
  private advise: () => string | undefined = () => undefined;

  /** `announce` hears of each reason once, when it begins to apply. */
  constructor(private readonly announce: (notice: string) => void) {}

  /** For a model that has no plan. */
  unplaced(): ModelStatus {
    const { obstacle } = this;
    if (obstacle) return { ...obstacle, reason: this.afterFault(obstacle.reason) };
    return { ...this.loading(), reason: this.lastFault || "it is being placed" };
  }

  loading(): ModelStatus {
    const reason = this.afterFault("the nodes are loading the model");
    return { state: this.hasServed ? "recovering" : "loading", reason, missingBytes: 0 };
  }

  standbyOf(member: Member): string | undefined {
    return this.standbys.get(member);
  }

  /** Says so when more replicas would be faster. That is costly to work out, so it is done once, on demand. */
  advice(): string | undefined {
    const advice = this.advise();
    this.advise = () => advice;
    return advice;
  }

  notePlaced(standbys: Map<Member, string>, advise: () => string | undefined): void {
    for (const [member, reason] of standbys) {
      if (!this.standbys.has(member)) this.announce(`${nodeLabel(member.id)} stands by: ${reason}`);
    }
    this.standbys = standbys;
    this.advise = advise;
    this.obstacle = undefined;
  }

  noteWait(reason: string, missingBytes = 0): void {
    this.obstacle = { state: "waiting", reason, missingBytes };
    this.announceOnce(`waiting: ${reason}`);
  }

  /** It counts as loading, since it ends by itself, and soon. */
  noteMeasuring(): void {
    this.obstacle = { state: "loading", reason: "the nodes are measuring their speed on it", missingBytes: 0 };
  }

  noteSwap(why: string): void {
    this.lastFault = "";
    this.hasServed = false;
    this.obstacle = { state: "swapped", reason: `${why}; a request brings it back`, missingBytes: 0 };
    this.announceOnce(`swapped out: ${why}`);
  }

  noteLive(): void {
    this.hasServed = true;
    this.announced = "";
  }

  private announceOnce(notice: string): void {
    if (notice !== this.announced) this.announce(notice);
    this.announced = notice;
  }

  private afterFault(what: string): string {
    return this.lastFault ? `${this.lastFault}; ${what}` : what;
  }
}
