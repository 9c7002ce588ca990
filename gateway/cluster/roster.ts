import type { Clock } from "../clock.js";
import type { Member } from "../ring/member.js";

export const MAX_NODES = 128;
/** A burst of joins makes one new plan. */
const SETTLE_MS = 500;
const FORGIVE_AFTER_MS = 600_000;
const MAX_DELAY_MS = 300_000;
const MAX_RECORDS = 1024;
/** Nodes hang up on a gateway that is paused. What goes wrong this soon after it wakes is no one's fault. */
const EXCUSED_AFTER_PAUSE_MS = 10_000;
const BY_NAME = new Intl.Collator("en", { numeric: true });

interface Standing {
  /** Until then it does not displace a plan that works without it. */
  readonly settledAtMs: number;
  /** Until then it is in no plan at all. */
  benchedUntilMs: number;
  leaving: boolean;
  problem?: string;
  /** Why it waits longer than a newcomer to settle. */
  readonly probation?: string;
}

interface BrokenLink {
  readonly from: Member;
  readonly to: Member;
  readonly untilMs: number;
  readonly reason: string;
}

/** Who has joined, and who may be trusted with layers just now. */
export class Roster {
  private readonly standings = new Map<Member, Standing>();
  /** By name, so that a record outlives the process that earned it. */
  private readonly records = new Map<string, { faults: number; lastMs: number }>();
  private brokenLinks: BrokenLink[] = [];

  /** In an order that does not depend on who joined first, so that a restart gives the same plan. */
  members: readonly Member[] = [];

  constructor(private readonly clock: Pick<Clock, "sincePauseMs">) {}

  get isAfterPause(): boolean {
    return this.clock.sincePauseMs() < EXCUSED_AFTER_PAUSE_MS;
  }

  has(member: Member): boolean {
    return this.standings.has(member);
  }

  isLeaving(member: Member): boolean {
    return this.standings.get(member)?.leaving ?? false;
  }

  add(member: Member, nowMs: number, ringIsLive: boolean): void {
    const faults = this.isAfterPause ? 0 : this.faultsOf(member.name, nowMs);
    const delayMs = faults > 0 || ringIsLive ? Math.min(MAX_DELAY_MS, SETTLE_MS * 4 ** faults) : 0;
    const probation =
      faults > 0 ? `it has lately come and gone, so it waits ${delayMs / 1000} s for layers` : undefined;
    this.standings.set(member, { settledAtMs: nowMs + delayMs, benchedUntilMs: 0, leaving: false, probation });
    this.members = [...this.members, member].sort((a, b) => BY_NAME.compare(a.id, b.id));
  }

  /** A node that comes and goes, however politely, waits longer each time before it is used again. */
  remove(member: Member, nowMs: number): void {
    this.standings.delete(member);
    this.members = this.members.filter((other) => other !== member);
    this.brokenLinks = this.brokenLinks.filter(({ from, to }) => from !== member && to !== member);
    this.recordFault(member.name, nowMs);
  }

  markLeaving(member: Member): void {
    const standing = this.standings.get(member);
    if (standing) standing.leaving = true;
  }

  bench(member: Member, problem: string, nowMs: number): void {
    const faults = this.recordFault(member.name, nowMs);
    const standing = this.standings.get(member);
    if (!standing) return;
    const benchedUntilMs = nowMs + Math.min(30_000, SETTLE_MS * 2 ** faults);
    const settledAtMs = nowMs + Math.min(MAX_DELAY_MS, SETTLE_MS * 4 ** faults);
    this.standings.set(member, { ...standing, problem, probation: problem, benchedUntilMs, settledAtMs });
  }

  breakLink(from: Member, to: Member, reason: string, nowMs: number): void {
    if (!this.has(from) || !this.has(to)) return;
    const faults = this.recordFault(`${from.name} to ${to.name}`, nowMs);
    this.brokenLinks = this.brokenLinks.filter((link) => link.from !== from || link.to !== to);
    this.brokenLinks.push({ from, to, reason, untilMs: nowMs + Math.min(60_000, 2000 * 2 ** faults) });
  }

  /** Why a member is being kept out of plans. */
  problemOf(member: Member, nowMs: number): string | undefined {
    const standing = this.standings.get(member);
    if (standing && standing.benchedUntilMs > nowMs) return standing.problem;
    return this.brokenLinks.find(({ to, untilMs }) => to === member && untilMs > nowMs)?.reason;
  }

  /** Whether it has been left out for a failure since it last joined. */
  hasFailed(member: Member): boolean {
    return this.standings.get(member)?.problem !== undefined;
  }

  /** Why a member that could be used does not yet displace a plan that works without it. */
  probationOf(member: Member, nowMs: number): string | undefined {
    return this.isSettled(member, nowMs) ? undefined : this.standings.get(member)?.probation;
  }

  /** Members that a plan may use. Of two that cannot reach each other, one is left out. */
  usable(nowMs: number, inUse: (member: Member) => boolean): Member[] {
    const usable = new Set(
      this.members.filter((member) => {
        const standing = this.standings.get(member);
        return standing && !standing.leaving && standing.benchedUntilMs <= nowMs;
      }),
    );
    const broken = this.brokenLinks.filter(({ untilMs }) => untilMs > nowMs);
    const blame = (member: Member): number =>
      2 * broken.filter(({ from, to }) => from === member || to === member).length + Number(!inUse(member));
    for (const { from, to } of broken) {
      if (usable.has(from) && usable.has(to)) usable.delete(blame(from) > blame(to) ? from : to);
    }
    return [...usable];
  }

  isSettled(member: Member, nowMs: number): boolean {
    return (this.standings.get(member)?.settledAtMs ?? Infinity) <= nowMs;
  }

  /** When the answers above next change by time alone. */
  nextChangeMs(nowMs: number): number {
    const times = [...this.standings.values()].flatMap(({ settledAtMs, benchedUntilMs }) => [
      settledAtMs,
      benchedUntilMs,
    ]);
    return Math.min(...[...times, ...this.brokenLinks.map(({ untilMs }) => untilMs)].filter((time) => time > nowMs));
  }

  private faultsOf(name: string, nowMs: number): number {
    const record = this.records.get(name);
    return record && nowMs - record.lastMs < FORGIVE_AFTER_MS ? record.faults : 0;
  }

  private recordFault(name: string, nowMs: number): number {
    if (this.isAfterPause) return 0;
    const faults = this.faultsOf(name, nowMs) + 1;
    this.records.delete(name);
    this.records.set(name, { faults, lastMs: nowMs });
    const [oldest] = this.records.keys();
    if (this.records.size > MAX_RECORDS) this.records.delete(oldest);
    return faults;
  }
}
