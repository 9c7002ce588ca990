// Times the link to the gateway before a node joins, since the gateway places it before its first reports arrive.
import { messageOf, RingletError } from "../shared/errors.js";
import { NodeServiceClient } from "../shared/generated/node_service.js";
import { type Address, formatAddress } from "../shared/wire/address.js";
import { ask, within } from "../shared/wire/calls.js";
import { dial, type Security } from "../shared/wire/channel.js";
import { NEGLIGIBLE_DELAY_MS } from "../shared/wire/status.js";

const CALL_TIMEOUT_MS = 5000;
/** A quick link is believed after this many round trips. */
const QUICK_SAMPLES = 3;
/** A slow one takes this many, and this long, so that a busy spell at either end is outvoted. */
const SLOW_SAMPLES = 5;
const SLOW_FOR_MS = 1500;

/** The median: bad Wi-Fi has some quick round trips, as a busy machine has some slow ones. */
export async function typicalMs(roundTrip: () => Promise<unknown>): Promise<number> {
  const samplesMs: number[] = [];
  const untilMs = performance.now() + SLOW_FOR_MS;
  while (true) {
    const startedMs = performance.now();
    await roundTrip();
    const count = samplesMs.push(performance.now() - startedMs);
    const medianMs = samplesMs.sort((a, b) => a - b)[Math.floor(count / 2)];
    if (count >= QUICK_SAMPLES && medianMs <= NEGLIGIBLE_DELAY_MS) return medianMs;
    if (count >= SLOW_SAMPLES && performance.now() >= untilMs) return medianMs;
  }
}

export async function measureGateway(gateway: Address, security: Security, signal: AbortSignal): Promise<number> {
  const client = dial(NodeServiceClient, gateway, security);
  try {
    return await typicalMs(() => ask((done) => client.healthCheck({}, ...within(CALL_TIMEOUT_MS), done), signal));
  } catch (error) {
    throw new RingletError(
      "unavailable",
      `could not join the gateway at ${formatAddress(gateway)}: ${messageOf(error)}`,
    );
  } finally {
    client.close();
  }
}
