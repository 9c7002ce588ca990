// How every ring connection is dialled and accepted.
import { type ChannelCredentials, type ChannelOptions, credentials, Server, ServerCredentials } from "@grpc/grpc-js";
import { invalid } from "../errors.js";
import { MIB } from "../format.js";
import {
  type Address,
  ALL_INTERFACES,
  ALL_INTERFACES_IPV6,
  explainListenError,
  formatAddress,
  hasIpv6,
  isLoopback,
} from "./address.js";
import {
  controlFlow,
  dropWhenSilent,
  MAX_DOWNLOAD_SILENCE_MS,
  MAX_SILENCE_MS,
  MAX_WINDOW_BYTES,
  PING_EVERY_MS,
} from "./flow-control.js";
import { divertGreeted, type Handover } from "./handover.js";
import { RING_NAME, type RingIdentity } from "./secret.js";

export const MAX_MESSAGE_BYTES = 64 * MIB;

export interface Security {
  /** Absent: no TLS. */
  readonly identity?: RingIdentity;
  /** Whether a port without TLS may face the network. */
  readonly insecure: boolean;
}

const OPTIONS: ChannelOptions = {
  "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
  "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
  "grpc.enable_channelz": 0,
};

/** The longest delay that a timer takes. */
const NEVER_MS = 2 ** 31 - 1;

interface DialOptions {
  /** How much the peer may have in flight to this end. */
  readonly windowBytes: number;
  readonly maxSilenceMs: number;
}

/**
 * Replies keep HTTP/2's small default window, so that its renewals tell the port that a long reply's reader is alive.
 */
const CALL_OPTIONS: DialOptions = { windowBytes: 65_535, maxSilenceMs: MAX_SILENCE_MS };

/** For a connection that only fetches files. */
export const DOWNLOAD_OPTIONS: DialOptions = { windowBytes: MAX_WINDOW_BYTES, maxSilenceMs: MAX_DOWNLOAD_SILENCE_MS };

type ClientClass<T> = new (address: string, credentials: ChannelCredentials, options: ChannelOptions) => T;

export function dial<T>(
  Client: ClientClass<T>,
  address: Address,
  { identity }: Security,
  { windowBytes, maxSilenceMs }: DialOptions = CALL_OPTIONS,
): T {
  const channel = identity
    ? credentials.createSsl(Buffer.from(identity.ca), Buffer.from(identity.key), Buffer.from(identity.cert))
    : credentials.createInsecure();
  dropWhenSilent(channel, maxSilenceMs);
  return new Client(`dns:${formatAddress(address)}`, channel, {
    ...OPTIONS,
    ...(identity && { "grpc.ssl_target_name_override": RING_NAME }),
    // Proxy variables are for the hub; they must not capture ring traffic.
    "grpc.enable_http_proxy": 0,
    // A new client gets a new connection, not an old one's back-off.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.service_config_disable_resolution": 1,
    "grpc.enable_retries": 0,
    "grpc-node.flow_control_window": windowBytes,
    // Pings make any live peer speak. They are not timed, since they wait behind this end's own data.
    "grpc.keepalive_time_ms": PING_EVERY_MS,
    "grpc.keepalive_timeout_ms": NEVER_MS,
  });
}

/** A node gives `takeHandover`, for the connections that its port hands to a group's worker. */
export function createServer(takeHandover?: (handover: Handover) => boolean): Server {
  const server = new Server(OPTIONS);
  controlFlow(server, takeHandover && ((listener) => divertGreeted(listener, takeHandover)));
  return server;
}

/** Why a ring port may not be opened on `host`. Undefined when it may. */
export function exposureOf(host: string, { identity, insecure }: Security): string | undefined {
  if (identity || insecure || isLoopback(host)) return undefined;
  return `refusing to open a ring port on ${host} without a secret`;
}

/** With an identity, every caller must show a certificate from the ring's CA. */
function serverCredentialsOf(identity: RingIdentity | undefined): ServerCredentials {
  if (!identity) return ServerCredentials.createInsecure();
  const pair = { private_key: Buffer.from(identity.key), cert_chain: Buffer.from(identity.cert) };
  return ServerCredentials.createSsl(Buffer.from(identity.ca), [pair], true);
}

/** Returns the address with the port that was bound. */
export async function listen(server: Server, address: Address, security: Security, portFlag: string): Promise<Address> {
  const exposure = exposureOf(address.host, security);
  if (exposure) throw invalid(exposure);
  const { identity } = security;
  // An IPv6 address is often public where an IPv4 one is behind NAT, so 0.0.0.0 takes in IPv6 only with TLS.
  const bothFamilies = identity && address.host === ALL_INTERFACES && hasIpv6();
  const bound = bothFamilies ? { ...address, host: ALL_INTERFACES_IPV6 } : address;
  return new Promise((resolve, reject) => {
    server.bindAsync(formatAddress(bound), serverCredentialsOf(identity), (error, port) => {
      if (error) reject(explainListenError(error, address, portFlag));
      else resolve({ host: address.host, port });
    });
  });
}
