import { isIPv4, isIPv6 } from "node:net";
import { codeOf, invalid, messageOf, RingletError } from "../errors.js";
import { quote } from "../format.js";

export interface Address {
  readonly host: string;
  readonly port: number;
}

export const LOOPBACK = "127.0.0.1";
export const ALL_INTERFACES = "0.0.0.0";

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isHost(text: string): boolean {
  return isIPv6(text) || /^\w[\w.-]{0,252}$/.test(text);
}

/** Reads HOST:PORT, [IPV6]:PORT or, given a default port, a host alone. */
export function parseAddress(text: string, defaultPort?: number): Address {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?$/.exec(text) ?? [];
  const host = isIPv6(text) ? text : (bracketed ?? plain ?? "");
  const port = digits === undefined ? defaultPort : Number(digits);
  if (!isHost(host) || port === undefined || port > 65535) throw invalid(`${quote(text)} is not a HOST:PORT address`);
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
  return host === "localhost" || host === "::1" || (isIPv4(host) && host.startsWith("127."));
}

function isWildcard(host: string): boolean {
  return host === ALL_INTERFACES || host === "::";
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
