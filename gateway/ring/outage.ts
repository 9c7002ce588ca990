// Why an epoch ended. The first sign seldom says: a dead process and a dropped connection both begin as silence.
import type { Plan } from "./plan.js";

/**
 * - `planned`: the ring moved to a new plan, or a node left.
 * - `link`: a connection dropped or a process was paused, and every node of the plan is known to have survived.
 * - `lost`: a node's process has not been heard from since. One whose executor hangs ends itself, so it is here too.
 * - `step`: a node failed a step, or answered one wrongly.
 * - `memory`: a node ran out of memory.
 */
export type OutageCause = "planned" | "link" | "lost" | "step" | "memory";

/** What the first sign of an outage can show. */
export type FirstSign = Exclude<OutageCause, "lost">;

/** How many past outages a returning node can still explain. */
const KEPT_OUTAGES = 64;
/** Silence is noticed within seconds, so a node that is lost later than this has no part in the outage. */
const SAME_OUTAGE_MS = 10_000;

/** The end of one epoch. Its cause is revised as more is learned, so read it as late as possible. */
export class Outage {
  /** The processes of the plan that went silent, and have not joined again. */
  private readonly missing = new Set<string>();

  constructor(
    private known: FirstSign,
    public reason: string,
    readonly epoch: number,
    private readonly instances: readonly string[],
    private readonly beganMs: number,
  ) {}

  get cause(): OutageCause {
    return this.known === "link" && this.missing.size > 0 ? "lost" : this.known;
  }

  get fault(): boolean {
    return this.known !== "planned";
  }

  /** Whether a request that was running could have caused it. */
  get blamesRequests(): boolean {
    return this.cause !== "planned" && this.cause !== "link";
  }

  noteLoss(instance: string, reason: string, nowMs: number): void {
    if (this.known !== "link" || !this.instances.includes(instance) || nowMs - this.beganMs > SAME_OUTAGE_MS) return;
    if (this.missing.size === 0) this.reason = reason;
    this.missing.add(instance);
  }

  noteReturn(instance: string): void {
    this.missing.delete(instance);
  }

  /** A node's own report may arrive after its neighbour has found the link closed. */
  noteFailure(cause: "step" | "memory", reason: string): void {
    if (this.known !== "link") return;
    this.known = cause;
    this.reason = reason;
  }
}

/** The latest outages, kept so that later news can revise them. */
export class OutageLog {
  private readonly outages: Outage[] = [];

  get last(): Outage | undefined {
    return this.outages.at(-1);
  }

  begin({ epoch, stages }: Plan, cause: FirstSign, reason: string, nowMs: number): Outage {
    const instances = stages.map(({ node }) => node.instance);
    const outage = new Outage(cause, reason, epoch, instances, nowMs);
    if (this.outages.push(outage) > KEPT_OUTAGES) this.outages.shift();
    return outage;
  }

  of(epoch: number): Outage | undefined {
    return this.outages.find((outage) => outage.epoch === epoch);
  }

  noteReturn(instance: string): void {
    for (const outage of this.outages) outage.noteReturn(instance);
  }
}
