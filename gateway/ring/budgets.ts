import type { MemoryPool } from "../../shared/generated/ring_service.js";

/**
 * The bytes that each node may use. Nodes that name the same pool share it evenly, and what one of them cannot
 * take, because another of its limits is lower, goes to the rest.
 */
export function shareMemory(nodes: readonly (readonly MemoryPool[])[]): number[] {
  const left = new Map<string, number>();
  // A node that started after its neighbours had loaded saw less free memory, so the largest report counts.
  for (const { id, bytes } of nodes.flat()) left.set(id, Math.max(bytes, left.get(id) ?? 0));

  const budgets: number[] = nodes.map(() => 0);
  const open = new Set(nodes.keys());
  while (open.size > 0) {
    const sharers = (id: string): number =>
      [...open].filter((node) => nodes[node].some((pool) => pool.id === id)).length;
    const share = (node: number): number => Math.min(...nodes[node].map(({ id }) => (left.get(id) ?? 0) / sharers(id)));
    const [tightest, bytes] = [...open].map((node) => [node, share(node)]).reduce((a, b) => (b[1] < a[1] ? b : a));
    budgets[tightest] = Math.floor(bytes);
    open.delete(tightest);
    for (const { id } of nodes[tightest]) left.set(id, (left.get(id) ?? 0) - bytes);
  }
  return budgets;
}
