import type { Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import { FaultRecord } from "./fault-record.js";

export const MAX_NODES = 128;
/** A burst of joins makes one new plan. */
export const SETTLE_MS = 500;
const MAX_SETTLE_MS = 300_000;
/** How long the first of a node's devices to join waits for the others. */
export const GATHER_MS = 10_000;
const BY_NAME = new Intl.Collator("en", { numeric: true });

/** How long a node with this many recent faults waits before it displaces a plan that works without it. */
export function settleMsAfter(faults: number): number {
  return Math.min(MAX_SETTLE_MS, SETTLE_MS * 4 ** faults);
}

interface Standing {
  readonly settledAtMs: number;
  leaving: boolean;
  gatheredAtMs: number;
  /** Why it waits longer than a newcomer to settle. */
  readonly probation?: string;
}

/** Who has joined, who is leaving, and who has stayed long enough to be trusted. */
export class Roster {
  /** In an order that does not depend on who joined first, so that a restart gives the same plan. */
  members: readonly Member[] = [];
  private readonly standings = new Map<Member, Standing>();
  private readonly departures: FaultRecord;

  constructor(private readonly clock: Clock) {
    this.departures = new FaultRecord(clock);
  }

  has(member: Member): boolean {
    return this.standings.has(member);
  }

  isLeaving(member: Member): boolean {
    return this.standings.get(member)?.leaving ?? false;
  }

  add(member: Member, anyRingIsLive: boolean): void {
    const faults = this.departures.of(member.name);
    const delayMs = faults > 0 || anyRingIsLive ? settleMsAfter(faults) : 0;
    const probation =
      faults > 0 ? `it has lately come and gone, so it waits ${delayMs / 1000} s for layers` : undefined;
    const nowMs = this.clock.nowMs();
    this.standings.set(member, { settledAtMs: nowMs + delayMs, leaving: false, gatheredAtMs: Infinity, probation });
    this.members = [...this.members, member].sort((a, b) => BY_NAME.compare(a.id, b.id));

    const group = this.groupOf(member).flatMap((each) => this.standings.get(each) ?? []);
    const waitMs = group.length < (member.group?.devices.length ?? 1) ? GATHER_MS : 0;
    const gatheredAtMs = Math.min(nowMs + waitMs, ...group.map((standing) => standing.gatheredAtMs));
    for (const standing of group) standing.gatheredAtMs = gatheredAtMs;
  }

  /** The members that one node has joined as, `member` included. */
  groupOf(member: Member): Member[] {
    const { group } = member;
    return group ? this.members.filter((other) => other.group?.id === group.id) : [member];
  }

  /** Whether its node's other devices are still expected. A plan made without them would be replaced at once. */
  awaitsSiblings(member: Member): boolean {
    return (this.standings.get(member)?.gatheredAtMs ?? -Infinity) > this.clock.nowMs();
  }

  /** A node that comes and goes, however politely, waits longer each time before it is used again. */
  remove(member: Member): void {
    this.standings.delete(member);
    this.members = this.members.filter((other) => other !== member);
    this.departures.add(member.name);
  }

  markLeaving(member: Member): void {
    const standing = this.standings.get(member);
    if (standing) standing.leaving = true;
  }

  isSettled(member: Member): boolean {
    return (this.standings.get(member)?.settledAtMs ?? Infinity) <= this.clock.nowMs();
  }

  probationOf(member: Member): string | undefined {
    return this.isSettled(member) ? undefined : this.standings.get(member)?.probation;
  }

  /** When the answers above change by time alone. */
  get changesMs(): number[] {
    return [...this.standings.values()].flatMap(({ settledAtMs, gatheredAtMs }) => [settledAtMs, gatheredAtMs]);
  }
}
