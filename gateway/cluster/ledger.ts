// The nodes' memory, and how much of it models hold. Nodes that name the same pool draw on the same bytes.
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import type { Candidate, StageOf } from "../ring/placement.js";
import { plannedBytes } from "../ring/plan.js";
import { type Holder, leastKvTokens, type PoolSize, type Requirements, withContext } from "../ring/requirements.js";

/** One stage's memory, which counts against each of its node's pools. */
export interface Holding {
  readonly pools: readonly MemoryPool[];
  /** Its process, layers, KV pool and scratch. */
  readonly bytes: number;
  /** The part of `bytes` that is KV beyond the least that its context needs. */
  readonly spareBytes: number;
  /** What more would be free if a context that follows memory were cut as far as it may be. */
  readonly contextBytes: number;
}

export function heldBytes(holdings: readonly Holding[]): number {
  return sum(holdings.map(({ bytes }) => bytes));
}

/** `shortest` are the model's requirements at the shortest context that it may be cut to. */
export function holdingOf(
  shortest: Requirements,
  { kvTokens, contextTokens }: PoolSize,
  { node: holder, layers, slice }: StageOf<Pick<Candidate, keyof Holder | "memory">>,
): Holding {
  const requirements = withContext(shortest, contextTokens);
  const bytesWith = (each: Requirements, tokens: number): number =>
    plannedBytes(each, Math.min(tokens, kvTokens) + DIRECT_CALL_TOKENS, holder, layers, slice);
  const bytes = bytesWith(requirements, kvTokens);
  const leastBytes = bytesWith(requirements, leastKvTokens(requirements));
  return {
    pools: holder.memory,
    bytes,
    spareBytes: bytes - leastBytes,
    contextBytes: Math.max(0, leastBytes - bytesWith(shortest, leastKvTokens(shortest))),
  };
}

/** It never changes: taking memory gives a new ledger, so that allocation can try alternatives. */
export class Ledger {
  private constructor(private readonly leftBytes: ReadonlyMap<string, number>) {}

  /** A node that started after its neighbours had loaded saw less free memory, so a pool's largest report counts. */
  static of(pools: readonly MemoryPool[]): Ledger {
    const sizes = new Map<string, number>();
    for (const { id, bytes } of pools) sizes.set(id, Math.max(bytes, sizes.get(id) ?? 0));
    return new Ledger(sizes);
  }

  take(holdings: readonly Holding[]): Ledger {
    const leftBytes = new Map(this.leftBytes);
    for (const { pools, bytes } of holdings) {
      for (const id of new Set(pools.map((pool) => pool.id))) leftBytes.set(id, (leftBytes.get(id) ?? 0) - bytes);
    }
    return new Ledger(leftBytes);
  }

  /** What is left of each of these pools. */
  left(pools: readonly MemoryPool[]): MemoryPool[] {
    return pools.map(({ id }) => ({ id, bytes: Math.max(0, this.leftBytes.get(id) ?? 0) }));
  }

  hasRoomFor(holdings: readonly Holding[]): boolean {
    const { leftBytes } = this.take(holdings);
    return holdings.every(({ pools }) => pools.every(({ id }) => (leftBytes.get(id) ?? 0) >= 0));
  }
}
