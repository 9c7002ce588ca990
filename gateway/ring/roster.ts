import type { Member } from "./member.js";

export const MAX_NODES = 64;
/** A burst of joins makes one new plan. */
const SETTLE_MS = 500;
const FORGIVE_AFTER_MS = 600_000;
const MAX_DELAY_MS = 300_000;
const MAX_RECORDS = 1024;

interface Standing {
  /** Until then it does not displace a plan that works without it. */
  readonly settledAtMs: number;
  /** Until then it is in no plan at all. */
  benchedUntilMs: number;
  leaving: boolean;
  problem?: string;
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
  get members(): Member[] {
    return [...this.standings.keys()].sort((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
  }

  has(member: Member): boolean {
    return this.standings.has(member);
  }

  isLeaving(member: Member): boolean {
    return this.standings.get(member)?.leaving ?? false;
  }

  add(member: Member, nowMs: number, ringIsLive: boolean): void {
    const faults = this.faultsOf(member.name, nowMs);
    const delayMs = faults > 0 || ringIsLive ? Math.min(MAX_DELAY_MS, SETTLE_MS * 4 ** faults) : 0;
    this.standings.set(member, { settledAtMs: nowMs + delayMs, benchedUntilMs: 0, leaving: false });
  }

  /** A node that comes and goes, however politely, waits longer each time before it is used again. */
  remove(member: Member, nowMs: number): void {
    this.standings.delete(member);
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
    this.standings.set(member, { ...standing, problem, benchedUntilMs, settledAtMs });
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
    const faults = this.faultsOf(name, nowMs) + 1;
    this.records.delete(name);
    this.records.set(name, { faults, lastMs: nowMs });
    const [oldest] = this.records.keys();
    if (this.records.size > MAX_RECORDS) this.records.delete(oldest);
    return faults;
  }
}
