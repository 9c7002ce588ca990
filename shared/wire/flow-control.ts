// How many bytes may be in flight to a ring port, and when a silent connection is given up.
//
// HTTP/2's default window of 64 KiB leaves a long link idle. A large fixed window would harm a slow link instead: pings
// wait behind the data, and the peer seems dead. So a connection's window follows the speed that it has shown.
import type { Http2Server, ServerHttp2Session } from "node:http2";
import type { Server, ServerCredentials } from "@grpc/grpc-js";
import { MIB } from "../format.js";
import { RingServiceService } from "../generated/ring_service.js";

/** A link of 1.5 Mbit/s carries this before a ping times out. */
export const FIRST_WINDOW_BYTES = MIB / 2;
/** HTTP/2 renews a window by halves, so this fills at least 330 Mbit/s at a round trip of 200 ms. */
export const MAX_WINDOW_BYTES = 16 * MIB;

export const PING_EVERY_MS = 1000;
export const PING_TIMEOUT_MS = 3000;
/** A download has the largest window from the start, so its pings may wait long. Nothing relies on them for recovery. */
export const DOWNLOAD_PING_TIMEOUT_MS = 120_000;

const TICK_MS = 250;
/** A window holds what the link carries in this time. */
const WINDOW_MS = 1000;

function watch(session: ServerHttp2Session): void {
  let windowBytes = FIRST_WINDOW_BYTES;
  let timeoutMs = PING_TIMEOUT_MS;
  let receivedBytes = 0;
  let lastTickMs = performance.now();
  /** Counted in ticks, so that a pause of this process is not held against the peer. */
  let silentMs = 0;
  const ping = (): void => void session.ping(() => {});

  function tick(): void {
    if (session.destroyed) return;
    const nowMs = performance.now();
    const newBytes = session.socket.bytesRead - receivedBytes;
    const wantedBytes = Math.min(MAX_WINDOW_BYTES, Math.floor((newBytes * WINDOW_MS) / (nowMs - lastTickMs)));
    receivedBytes += newBytes;
    lastTickMs = nowMs;
    if (wantedBytes > windowBytes) {
      windowBytes = wantedBytes;
      session.setLocalWindowSize(windowBytes);
      // Node.js sends the new size only along with another frame.
      ping();
    }
    silentMs = newBytes > 0 ? 0 : silentMs + TICK_MS;
    if (silentMs === PING_EVERY_MS) ping();
    if (silentMs >= PING_EVERY_MS + timeoutMs) session.destroy();
  }

  session.setLocalWindowSize(windowBytes);
  const timer = setInterval(tick, TICK_MS).unref();
  session.once("close", () => clearInterval(timer));
  session.on("stream", (_stream, headers) => {
    if (headers[":path"] === RingServiceService.readFile.path) timeoutMs = DOWNLOAD_PING_TIMEOUT_MS;
  });
}

interface ServerInternals {
  createHttp2Server(credentials: ServerCredentials): Http2Server;
}

/** grpc-js has no window option for servers, so this wraps the private method that makes each of its listeners. */
export function controlFlow(server: Server): void {
  const internals = server as unknown as ServerInternals;
  const create = internals.createHttp2Server.bind(server);
  internals.createHttp2Server = (credentials) => {
    const listener = create(credentials);
    // Each stream may use all of its connection's window.
    listener.updateSettings({ initialWindowSize: MAX_WINDOW_BYTES });
    return listener.on("session", watch);
  };
}
