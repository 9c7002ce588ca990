// How fast each node counts as, given what it measured of itself.
import type { Hello } from "../../shared/generated/ring_service.js";
import { outruns } from "../../shared/layer-times.js";

/** Neighbours do not disturb a measurement by more than this; a node that is slower still is being throttled. */
const MAX_DISTURBANCE_RATIO = 8;

type Measured = Pick<Hello, "flops" | "device" | "threads"> & { readonly memory: readonly { readonly id: string }[] };

/** Nodes that count as equally fast get the very same number. */
export function speedsOf(nodes: readonly Measured[]): number[] {
  // Like nodes on one machine are equally fast; they differ only in how they disturbed each other's measurement.
  const kinds = nodes.map(({ memory, device, threads }) => `${memory[0].id} ${device} ${threads}`);
  const best = new Map<string, number>();
  for (const [index, kind] of kinds.entries()) best.set(kind, Math.max(nodes[index].flops, best.get(kind) ?? 0));
  const speeds = nodes.map(({ flops }, index) => {
    const bestOfKind = best.get(kinds[index]) ?? flops;
    return flops * MAX_DISTURBANCE_RATIO < bestOfKind ? flops : bestOfKind;
  });

  const tiers: number[] = [];
  for (const flops of speeds.toSorted((a, b) => b - a)) {
    if (outruns(tiers.at(-1) ?? Infinity, flops)) tiers.push(flops);
  }
  return speeds.map((flops) => tiers.findLast((tier) => tier >= flops) ?? flops);
}
