import type { Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import { FaultRecord } from "./fault-record.js";
import { SETTLE_MS, settleMsAfter } from "./roster.js";

const MAX_SUSPENSION_MS = 30_000;

interface Suspension {
  readonly problem: string;
  /** Until then it is in no plan of the model. */
  readonly untilMs: number;
  /** Until then it does not displace a plan that works without it. */
  readonly settledAtMs: number;
}

/** The nodes that have failed one model. The fault may be the model's, so other models go on using them. */
export class Suspensions {
  private readonly byMember = new Map<Member, Suspension>();
  private readonly faults: FaultRecord;

  constructor(private readonly clock: Clock) {
    this.faults = new FaultRecord(clock);
  }

  suspend(member: Member, problem: string): void {
    const faults = this.faults.add(member.name);
    const nowMs = this.clock.nowMs();
    const untilMs = nowMs + Math.min(MAX_SUSPENSION_MS, SETTLE_MS * 2 ** faults);
    this.byMember.set(member, { problem, untilMs, settledAtMs: nowMs + settleMsAfter(faults) });
  }

  forget(member: Member): void {
    this.byMember.delete(member);
  }

  /** Whether it has failed since it last joined. */
  hasFailed(member: Member): boolean {
    return this.byMember.has(member);
  }

  /** Set while it is suspended. */
  problemOf(member: Member): string | undefined {
    const suspension = this.byMember.get(member);
    return suspension && suspension.untilMs > this.clock.nowMs() ? suspension.problem : undefined;
  }

  /** Set until it has settled again. */
  probationOf(member: Member): string | undefined {
    const suspension = this.byMember.get(member);
    return suspension && suspension.settledAtMs > this.clock.nowMs() ? suspension.problem : undefined;
  }

  /** When the answers above change by time alone. */
  get changesMs(): number[] {
    return [...this.byMember.values()].flatMap(({ untilMs, settledAtMs }) => [untilMs, settledAtMs]);
  }
}
