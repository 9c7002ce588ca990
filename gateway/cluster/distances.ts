// How far from the gateway each node counts as. The figure that it joined with never rises, and falls only after a
// large and lasting improvement, so that noise cannot move layers.
import { NEGLIGIBLE_DELAY_MS } from "../../shared/wire/status.js";
import type { Member } from "../ring/member.js";

/** A link has improved once this many reports in a row, about one a second, are under half its figure. */
const LASTING_REPORTS = 30;
/** The other links are then revised from this many, since one that improved at the same moment may have sent fewer. */
const RECENT_REPORTS = 15;

export class Distances {
  private readonly revisedMs = new WeakMap<Member, number>();
  private readonly reportsMs = new WeakMap<Member, number[]>();

  /** A round trip, in milliseconds. */
  of(member: Member): number {
    return this.revisedMs.get(member) ?? member.gatewayMs ?? 0;
  }

  /** Returns whether any figure changed. */
  record(member: Member, ms: number, members: readonly Member[]): boolean {
    if (this.of(member) <= NEGLIGIBLE_DELAY_MS) return false;
    this.reportsMs.set(member, [...(this.reportsMs.get(member) ?? []), ms].slice(-LASTING_REPORTS));
    if (2 * this.worstOf(member, LASTING_REPORTS) >= this.of(member)) return false;
    // All at once: if it was the gateway's own link that improved, the first node to say so must not oust the others.
    for (const each of members) this.revisedMs.set(each, Math.min(this.of(each), this.worstOf(each, RECENT_REPORTS)));
    return true;
  }

  private worstOf(member: Member, reports: number): number {
    const latest = this.reportsMs.get(member)?.slice(-reports);
    return latest?.length === reports ? Math.max(...latest) : Infinity;
  }
}
