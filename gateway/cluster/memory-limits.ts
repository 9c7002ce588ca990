// What is asked of a node for a while after it has run out of memory: first less KV, and then fewer layers.
import { formatBytes } from "../../shared/format.js";
import { rangeKvBytes } from "../../shared/model/footprint.js";
import { pagesFor } from "../../shared/page-ledger.js";
import type { Member } from "../ring/member.js";
import { type Plan, type PlannedStage, plannedBytes } from "../ring/plan.js";
import { footprintOn, type Requirements, withContext } from "../ring/requirements.js";

/** The share of what a node could not hold that is next taken off it. */
const SHED_SHARE = 0.2;
/** A limit's life doubles each time that the node runs out again soon after one has ended. */
const FIRST_LIFE_MS = 600_000;
const MAX_LIFE_MS = 16 * FIRST_LIFE_MS;
/** When the model fits no other way, the node is given its layers again after this long. */
const RETRY_MS = 10_000;

export interface MemoryLimit {
  readonly kvTokens: number;
  /** Only once KV is down to one context. */
  readonly bytes?: number;
  readonly retryAtMs: number;
  readonly untilMs: number;
  readonly lifeMs: number;
  /** Completes "it ran out of memory, so". */
  readonly effect: string;
}

export class MemoryLimits {
  /** By process, since a new one measures its memory afresh. */
  private readonly limits = new Map<string, MemoryLimit>();

  constructor(private readonly requirements: Requirements) {}

  of({ instance }: Member, nowMs: number): MemoryLimit | undefined {
    const limit = this.limits.get(instance);
    return limit && limit.untilMs > nowMs ? limit : undefined;
  }

  impose(plan: Plan, stage: PlannedStage, nowMs: number): MemoryLimit {
    for (const [instance, { untilMs, lifeMs }] of this.limits)
      if (untilMs + lifeMs < nowMs) this.limits.delete(instance);
    const earlier = this.limits.get(stage.node.instance);
    const lifeMs = earlier ? Math.min(MAX_LIFE_MS, earlier.lifeMs * (earlier.untilMs > nowMs ? 1 : 2)) : FIRST_LIFE_MS;
    const { kvTokens, bytes } = this.shrink(plan, stage);
    const what = bytes ? `it is given ${formatBytes(bytes)} at most` : `the KV pool is cut to ${kvTokens} tokens`;
    const effect = `${what} for ${lifeMs / 60_000} minutes`;
    const limit = { kvTokens, bytes, effect, lifeMs, untilMs: nowMs + lifeMs, retryAtMs: nowMs + RETRY_MS };
    this.limits.set(stage.node.instance, limit);
    return limit;
  }

  /** When limits end or loosen. */
  get changesMs(): number[] {
    return [...this.limits.values()].flatMap(({ retryAtMs, untilMs }) => [retryAtMs, untilMs]);
  }

  private shrink(plan: Plan, { node, layers, slice }: PlannedStage): Pick<MemoryLimit, "kvTokens" | "bytes"> {
    const { pages, pageTokens } = plan;
    const requirements = withContext(this.requirements, plan.contextTokens);
    // A context that follows memory is cut only once the pool has nothing else to give.
    const { contextTokens } = pages > pagesFor(plan.contextTokens, pageTokens) ? plan : this.requirements;
    const poolTokens = pages * pageTokens;
    const heldBytes = plannedBytes(requirements, poolTokens, node, layers, slice);
    const tokenBytes = rangeKvBytes(footprintOn(node, requirements, slice), layers);
    if (tokenBytes === 0 || pages <= pagesFor(contextTokens, pageTokens)) {
      return { kvTokens: contextTokens, bytes: Math.floor((1 - SHED_SHARE) * heldBytes) };
    }
    const shedTokens = Math.max(poolTokens / 2, (SHED_SHARE * heldBytes) / tokenBytes);
    return { kvTokens: Math.max(contextTokens, Math.floor(poolTokens - shedTokens)) };
  }
}
