import { isIPv4, isIPv6, SocketAddress } from "node:net";
import { networkInterfaces } from "node:os";
import { codeOf, invalid, messageOf, RingletError } from "../errors.js";
import { quote } from "../format.js";

export interface Address {
  readonly host: string;
  readonly port: number;
}

export const LOOPBACK = "127.0.0.1";
export const LOOPBACK_IPV6 = "::1";
export const ALL_INTERFACES = "0.0.0.0";
/** Takes IPv4 connections too. */
export const ALL_INTERFACES_IPV6 = "::";

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isHost(text: string): boolean {
  return isIPv6(text) || /^\w[\w.-]{0,252}$/.test(text);
}

/** One spelling for each address, so that hosts can be compared as text. */
function canonical(host: string): string {
  if (!isIPv6(host)) return host.toLowerCase();
  const [address, ...zone] = host.split("%");
  return [withoutIpv6Mapping(new SocketAddress({ address, family: "ipv6" }).address), ...zone].join("%");
}

/** Reads HOST, HOST:PORT, IPV6, [IPV6] or [IPV6]:PORT, alone or as part of a URL with any scheme. */
export function splitAddress(text: string): { host: string; port?: number } {
  const bare = text
    .trim()
    .replace(/^[a-z][a-z\d+.-]*:\/{2,3}([^/]*).*$/i, "$1")
    .replace(/\/$/, "");
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?$/.exec(bare) ?? [];
  const host = isIPv6(bare) ? bare : (bracketed ?? plain ?? "");
  const port = digits === undefined ? undefined : Number(digits);
  // A resolver would take a lone number, such as a port with no host, for an IPv4 address.
  if (!isHost(host) || /^[1-9]\d*$/.test(host) || (port ?? 0) > 65535) {
    throw invalid(`${quote(text)} is not a HOST:PORT address`);
  }
  return { host: canonical(host), port };
}

export function parseAddress(text: string, defaultPort: number): Address {
  const { host, port = defaultPort } = splitAddress(text);
  return { host, port };
}

/** The host in grpc-js's name for a peer, which is HOST:PORT with no brackets round IPv6. */
export function hostOfPeer(peer: string): string {
  return withoutIpv6Mapping(peer.replace(/:\d+$/, ""));
}

export function withoutIpv6Mapping(host: string): string {
  return host.replace(/^::ffff:(?=\d+\.)/, "");
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || host === LOOPBACK_IPV6 || (isIPv4(host) && host.startsWith("127."));
}

export function isWildcard(host: string): boolean {
  return host === ALL_INTERFACES || host === ALL_INTERFACES_IPV6;
}

export function hasIpv6(): boolean {
  return Object.values(networkInterfaces()).some((addresses) => addresses?.some(({ family }) => family === "IPv6"));
}

/**
 * Where to look for a peer's port, in order. Behind NAT, only the address that its connections are seen to come from
 * works. But a peer may also connect from an address that it does not listen on.
 */
export function hostsToTry(seenHost: string, listenHost: string | undefined): string[] {
  if (!listenHost || isWildcard(listenHost) || listenHost === seenHost) return [seenHost];
  // Another machine's loopback cannot be reached from this one.
  return isLoopback(listenHost) && !isLoopback(seenHost) ? [seenHost] : [seenHost, listenHost];
}

/** Where a process on the same machine reaches a listener. */
export function localAddress({ host, port }: Address): Address {
  return { host: isWildcard(host) ? LOOPBACK : host, port };
}

export function explainListenError(error: unknown, address: Address, portFlag: string): RingletError {
  const inUse = codeOf(error) === "EADDRINUSE" || messageOf(error).includes("EADDRINUSE");
  const message = inUse
    ? `port ${address.port} is already in use on ${address.host}; choose another with ${portFlag}`
    : `cannot listen on ${formatAddress(address)}: ${messageOf(error)}`;
  return new RingletError("failed", message, { cause: error });
}
