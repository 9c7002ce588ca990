// What `ringlet plan` and the projections take a machine's speed and links to be, where a ring would measure them.
import type { Pace } from "../gateway/ring/group-times.js";
import type { Slicing } from "../gateway/ring/slicing.js";

export interface Assumptions {
  /** How fast a machine reads weights. */
  readonly gigabytesPerSecond: number;
  /** A small message's round trip. */
  readonly roundTripMs: number;
  readonly gigabitsPerSecond: number;
}

/** A desktop with two channels of memory, on wired Ethernet. */
export const USUAL: Assumptions = { gigabytesPerSecond: 40, roundTripMs: 0.5, gigabitsPerSecond: 1 };
/** A processor reads a prompt about this many times faster than it writes a reply. */
const PROMPT_SPEEDUP = 10;

/** One for each of `count` like machines. */
export function assumedPaces(count: number, { layerBytes, hiddenBytes }: Slicing, assumptions: Assumptions): Pace[] {
  const { gigabytesPerSecond, roundTripMs, gigabitsPerSecond } = assumptions;
  const decodeMs = layerBytes / gigabytesPerSecond / 1e6;
  const byteMs = 8 / gigabitsPerSecond / 1e6;
  const instances = Array.from({ length: count }, (_, index) => String(index));
  const links = instances.map((instance) => ({ instance, delayMs: roundTripMs / 2 + hiddenBytes * byteMs, byteMs }));
  return instances.map((instance) => ({ instance, decodeMs, prefillMs: decodeMs / PROMPT_SPEEDUP, links }));
}
