// Finding a gateway on the LAN by mDNS. An announcement says only where the ring port is; TLS decides who gets in.
import { isIPv4 } from "node:net";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Bonjour } from "bonjour-service";
import type { Address } from "./address.js";

const SERVICE_TYPE = "ringlet";
const LISTEN_MS = 1500;
const MAX_GATEWAYS = 16;

/** Returns the function that stops announcing. */
export function announce(port: number, onError: (error: unknown) => void): () => void {
  const bonjour = new Bonjour({}, onError);
  bonjour.publish({ name: `${hostname().split(".")[0].slice(0, 40)}-${port}`, type: SERVICE_TYPE, port, probe: false });
  return () => bonjour.destroy();
}

/** The gateways that answer within a moment, at the addresses that their answers came from. */
export async function discover(signal: AbortSignal): Promise<Address[]> {
  const found: Address[] = [];
  let failure: unknown;
  const bonjour = new Bonjour({}, (error: unknown) => (failure = error));
  bonjour.find({ type: SERVICE_TYPE }, ({ referer, addresses, port }) => {
    const host = referer?.address ?? addresses?.find(isIPv4);
    if (host && found.length < MAX_GATEWAYS) found.push({ host, port });
  });
  try {
    await sleep(LISTEN_MS, undefined, { signal });
  } finally {
    bonjour.destroy();
  }
  if (failure && found.length === 0) throw failure;
  return found;
}
