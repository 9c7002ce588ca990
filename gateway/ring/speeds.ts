// How fast each node counts as, given what it measured of itself.
import type { Hello } from "../../shared/generated/ring_service.js";

/** Speeds within this ratio count as equal, so that noise in measuring them does not move layers. */
const SAME_SPEED_RATIO = 1.25;

type Measured = Pick<Hello, "flops" | "device" | "threads"> & { readonly memory: readonly { readonly id: string }[] };

/** Nodes that count as equally fast get the very same number. */
export function speedsOf(nodes: readonly Measured[]): number[] {
  // Like nodes on one machine are equally fast; they differ only in how they disturbed each other's measurement.
  const kinds = nodes.map(({ memory, device, threads }) => `${memory[0].id} ${device} ${threads}`);
  const best = new Map<string, number>();
  for (const [index, kind] of kinds.entries()) best.set(kind, Math.max(nodes[index].flops, best.get(kind) ?? 0));

  const rated = new Map<string, number>();
  let tier = Infinity;
  for (const [kind, flops] of [...best].sort((a, b) => b[1] - a[1])) {
    if (flops * SAME_SPEED_RATIO < tier) tier = flops;
    rated.set(kind, tier);
  }
  return kinds.map((kind) => rated.get(kind) ?? 0);
}
