// Times the link to the gateway before a node joins, since the gateway places it before its first reports arrive.
import { once } from "node:events";
import { connect } from "node:http2";
import { promisify } from "node:util";
import { messageOf, RingletError } from "../../shared/errors.js";
import { type Address, formatAddress } from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";
import { RING_NAME } from "../../shared/wire/secret.js";
import { NEGLIGIBLE_DELAY_MS } from "../../shared/wire/status.js";

const TIMEOUT_MS = 10_000;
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

/** By HTTP/2 pings. A gRPC call takes enough CPU that a busy machine would pass for a slow link. */
export async function measureGateway(gateway: Address, { identity }: Security, signal: AbortSignal): Promise<number> {
  const where = formatAddress(gateway);
  const session = connect(`${identity ? "https" : "http"}://${RING_NAME}`, { ...gateway, ...identity });
  const stop = (): void => session.destroy(new Error("it stopped answering"));
  session.on("error", () => {}).setTimeout(TIMEOUT_MS, stop);
  signal.addEventListener("abort", stop);
  try {
    await once(session, "connect");
    return await typicalMs(promisify((done: (error: Error | null) => void) => session.ping(done)));
  } catch (error) {
    throw new RingletError("unavailable", `could not join the gateway at ${where}: ${messageOf(error)}`);
  } finally {
    signal.removeEventListener("abort", stop);
    session.destroy();
  }
}
