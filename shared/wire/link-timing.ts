// Measures a link as a tensor-parallel group would use it.
import { once } from "node:events";
import { type ExchangeFrame, NodeServiceClient } from "../generated/node_service.js";
import type { LinkTimes } from "../generated/ring_service.js";
import type { Address } from "./address.js";
import { within } from "./calls.js";
import { dial, type Security } from "./channel.js";

const TIMEOUT_MS = 5000;
/** The large frame is about a member's share of one row of logits. */
const LARGE_BYTES = 256 * 1024;
const MAX_ROUND_TRIPS = { small: 300, large: 20 };
/** Long enough for a slow or busy machine to get past its first, slowest frames. */
const ENOUGH_MS = 1000;
const LEAST_ROUND_TRIPS = 5;

/** Times frames of `bytes`, and of many more, to a peer and back. */
export async function timeLink(
  address: Address,
  security: Security,
  bytes: number,
): Promise<Omit<LinkTimes, "instance">> {
  const client = dial(NodeServiceClient, address, security, { windowBytes: 4 * LARGE_BYTES, maxSilenceMs: TIMEOUT_MS });
  const call = client.exchange(...within(TIMEOUT_MS)).on("error", () => {});

  /** The median of the later half, since the first frames run code that is not yet compiled. */
  async function oneWayMs(size: number, mostTrips: number): Promise<number> {
    const frame: ExchangeFrame = { chunks: [], values: Buffer.alloc(size) };
    const samplesMs: number[] = [];
    const untilMs = performance.now() + ENOUGH_MS;
    while (samplesMs.length < LEAST_ROUND_TRIPS || (samplesMs.length < mostTrips && performance.now() < untilMs)) {
      const startedMs = performance.now();
      call.write(frame);
      await once(call, "data");
      samplesMs.push((performance.now() - startedMs) / 2);
    }
    const later = samplesMs.slice(samplesMs.length / 2).sort((a, b) => a - b);
    return later[Math.floor(later.length / 2)];
  }

  try {
    const delayMs = await oneWayMs(bytes, MAX_ROUND_TRIPS.small);
    const largeMs = await oneWayMs(bytes + LARGE_BYTES, MAX_ROUND_TRIPS.large);
    return { delayMs, byteMs: Math.max(0, largeMs - delayMs) / LARGE_BYTES };
  } finally {
    call.cancel();
    client.close();
  }
}
