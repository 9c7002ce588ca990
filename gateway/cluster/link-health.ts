import type { Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import { FaultRecord } from "./fault-record.js";

const FIRST_RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;

interface BrokenLink {
  readonly from: Member;
  readonly to: Member;
  readonly untilMs: number;
  readonly reason: string;
}

/** The links between nodes that have lately failed their check. */
export class LinkHealth {
  private links: BrokenLink[] = [];
  private readonly faults: FaultRecord;

  constructor(private readonly clock: Clock) {
    this.faults = new FaultRecord(clock);
  }

  markBroken(from: Member, to: Member, reason: string): void {
    const retryMs = Math.min(MAX_RETRY_MS, FIRST_RETRY_MS * 2 ** this.faults.add(`${from.name} to ${to.name}`));
    this.links = this.links.filter((link) => link.from !== from || link.to !== to);
    this.links.push({ from, to, reason, untilMs: this.clock.nowMs() + retryMs });
  }

  forget(member: Member): void {
    this.links = this.links.filter(({ from, to }) => from !== member && to !== member);
  }

  problemOf(member: Member): string | undefined {
    return this.broken().find(({ to }) => to === member)?.reason;
  }

  /** Leaves out one of any two that cannot reach each other: the one with more broken links, or the one not in use. */
  connected(members: readonly Member[], isInUse: (member: Member) => boolean): Member[] {
    const kept = new Set(members);
    const broken = this.broken();
    const blame = (member: Member): number =>
      2 * broken.filter(({ from, to }) => from === member || to === member).length + Number(!isInUse(member));
    for (const { from, to } of broken) {
      if (kept.has(from) && kept.has(to)) kept.delete(blame(from) > blame(to) ? from : to);
    }
    return [...kept];
  }

  /** When the answers above change by time alone. */
  get changesMs(): number[] {
    return this.links.map(({ untilMs }) => untilMs);
  }

  private broken(): BrokenLink[] {
    return this.links.filter(({ untilMs }) => untilMs > this.clock.nowMs());
  }
}
