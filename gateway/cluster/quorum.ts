import { counted } from "../../shared/format.js";
import type { Member } from "../ring/member.js";

/** A node that lends several devices counts once. */
export function countNodes(members: readonly Member[]): number {
  return new Set(members.map((member) => member.group?.id ?? member)).size;
}

/** Whom the first plan waits for. */
export class Quorum {
  /** Waited for without a time limit, by id. */
  readonly required = new Set<string>();
  private mostJoined = 0;
  private untilMs = Infinity;

  constructor(
    readonly minNodes: number,
    private readonly timeoutMs: number,
  ) {}

  /** The wait starts again with each further node, but not with one that comes and goes. */
  noteJoin(joined: number, nowMs: number): void {
    if (joined <= this.mostJoined) return;
    this.mostJoined = joined;
    this.untilMs = nowMs + this.timeoutMs;
  }

  /** Why the first plan must wait, if it must. */
  reasonToWait(members: readonly Member[], nowMs: number): string | undefined {
    const tally = (joined: number, asked: number): string =>
      `${joined} of the ${counted(asked, "node")} asked for ${joined === 1 ? "has" : "have"} joined`;
    const required = members.filter(({ id }) => this.required.has(id)).length;
    if (required < this.required.size) return tally(required, this.required.size);
    const joined = countNodes(members);
    if (joined >= this.minNodes || nowMs >= this.untilMs) return undefined;
    return `${tally(joined, this.minNodes)}; it starts without the rest if no more join within ${this.timeoutMs / 1000} s`;
  }

  /** When the answer above changes by time alone. */
  get changesMs(): number[] {
    return [this.untilMs];
  }
}
