import type { MemoryPool } from "../../shared/generated/ring_service.js";

interface Pool {
  leftBytes: number;
  sharers: number;
}

function shareOf(pools: readonly Pool[]): number {
  return pools.reduce((least, { leftBytes, sharers }) => Math.min(least, leftBytes / sharers), Infinity);
}

/**
 * The bytes that each node may use. Nodes that name the same pool share it evenly, and what one of them cannot
 * take, because another of its limits is lower, goes to the rest.
 */
export function shareMemory(nodes: readonly (readonly MemoryPool[])[]): number[] {
  const byId = new Map<string, Pool>();
  function poolOf({ id, bytes }: MemoryPool): Pool {
    const pool = byId.get(id) ?? { leftBytes: 0, sharers: 0 };
    byId.set(id, pool);
    // A node that started after its neighbours had loaded saw less free memory, so the largest report counts.
    pool.leftBytes = Math.max(bytes, pool.leftBytes);
    return pool;
  }
  const pools = nodes.map((memory) => [...new Set(memory.map(poolOf))]);
  for (const pool of pools.flat()) pool.sharers++;

  const budgets = pools.map((own) => Math.floor(shareOf(own)));
  const open = [...pools.keys()].filter((node) => pools[node].some(({ sharers }) => sharers > 1));
  while (open.length > 0) {
    const shares = open.map((node) => shareOf(pools[node]));
    const bytes = Math.min(...shares);
    const [tightest] = open.splice(shares.indexOf(bytes), 1);
    budgets[tightest] = Math.floor(bytes);
    for (const pool of pools[tightest]) {
      pool.leftBytes -= bytes;
      pool.sharers--;
    }
  }
  return budgets;
}
