// Where a node listens, given its flags.
import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import {
  type Address,
  ALL_INTERFACES,
  ALL_INTERFACES_IPV6,
  hasIpv6,
  isLoopback,
  LOOPBACK,
  LOOPBACK_IPV6,
  localAddress,
} from "../shared/wire/address.js";
import type { Security } from "../shared/wire/channel.js";
import type { discoverFlags, reachFlags, ValuesOf } from "./options.js";

async function hasIpv6Address(host: string): Promise<boolean> {
  const addresses = await lookup(host, { all: true }).catch(() => []);
  return addresses.some(({ family }) => family === 6);
}

/** A node is dialled where its own connections come from, so it listens on IPv6 if it joins over IPv6. */
export async function listenAddressOf(
  { host, port, join, advertise, discover }: ValuesOf<[typeof reachFlags, typeof discoverFlags]>,
  security: Security,
): Promise<Address> {
  if (host !== undefined) return { host, port };
  const remote = discover || [join, advertise].some((peer) => peer && !isLoopback(localAddress(peer).host));
  const known = (advertise ?? join)?.host;
  if (remote || security.identity || security.insecure) {
    const ipv6 = known !== undefined && hasIpv6() && (await hasIpv6Address(known));
    return { host: ipv6 ? ALL_INTERFACES_IPV6 : ALL_INTERFACES, port };
  }
  return { host: advertise?.host ?? (known && isIPv6(known) ? LOOPBACK_IPV6 : LOOPBACK), port };
}
