// How many bytes may be in flight to a ring port, and when a silent connection is given up.
//
// HTTP/2's default window of 64 KiB leaves a long link idle, so a connection's window grows with the speed that it has
// shown. When the link is slower than that, a ping waits long behind the data. So neither end times its pings: each
// takes any byte from the other as a sign of life, and the port sends something every second.
import type { Http2Server, ServerHttp2Session } from "node:http2";
import type { Socket } from "node:net";
import type { ChannelCredentials, Server, ServerCredentials } from "@grpc/grpc-js";
import { MIB } from "../format.js";
import { RingServiceService } from "../generated/ring_service.js";

const FIRST_WINDOW_BYTES = MIB / 2;
/** HTTP/2 renews a window by halves, so this fills at least 330 Mbit/s at a round trip of 200 ms. */
export const MAX_WINDOW_BYTES = 16 * MIB;

export const PING_EVERY_MS = 1000;
/** A frozen or cut-off peer closes nothing, so only its silence reveals it. */
export const MAX_SILENCE_MS = 4000;
/**
 * A node that downloads sends little, and pings reach it behind much data. Nothing relies on this limit for recovery.
 */
export const MAX_DOWNLOAD_SILENCE_MS = 120_000;

/** Silence is counted in ticks, so that a pause of this process is not held against the peer. */
const TICK_MS = 250;
/** A window holds what the link carries in this time. */
const WINDOW_MS = 1000;

/** Node.js allows ten unanswered pings. After those, this sends a frame that needs no answer and that clients ignore. */
function showLife(session: ServerHttp2Session): void {
  if (!session.ping(() => {})) session.altsvc("clear", "http://ringlet.invalid");
}

function watchAccepted(session: ServerHttp2Session): void {
  let windowBytes = FIRST_WINDOW_BYTES;
  let maxSilenceMs = MAX_SILENCE_MS;
  let receivedBytes = 0;
  let lastTickMs = performance.now();
  let ageMs = 0;
  let silentMs = 0;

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
      showLife(session);
    }
    silentMs = newBytes > 0 ? 0 : silentMs + TICK_MS;
    ageMs += TICK_MS;
    if (ageMs % PING_EVERY_MS === 0) showLife(session);
    if (silentMs >= maxSilenceMs) session.destroy();
  }

  session.setLocalWindowSize(windowBytes);
  const timer = setInterval(tick, TICK_MS).unref();
  session.once("close", () => clearInterval(timer));
  session.on("stream", (_stream, headers) => {
    if (headers[":path"] === RingServiceService.readFile.path) maxSilenceMs = MAX_DOWNLOAD_SILENCE_MS;
  });
}

interface ServerInternals {
  createHttp2Server(credentials: ServerCredentials): Http2Server;
}

/** grpc-js has no window option for servers, so this wraps the private method that makes each of its listeners. */
export function controlFlow(server: Server, onListener?: (listener: Http2Server) => void): void {
  const internals = server as unknown as ServerInternals;
  const create = internals.createHttp2Server.bind(server);
  internals.createHttp2Server = (credentials) => {
    const listener = create(credentials);
    // Each stream may use all of its connection's window.
    listener.updateSettings({ initialWindowSize: MAX_WINDOW_BYTES });
    onListener?.(listener);
    return listener.on("session", watchAccepted);
  };
}

interface SocketInternals {
  readonly _handle: { readStart(): void };
}

function watchDialled(socket: Socket, maxSilenceMs: number): void {
  let receivedBytes = 0;
  let silentMs = 0;

  function tick(): void {
    // Until the peer first speaks, the call's own deadline applies.
    if (socket.destroyed || socket.bytesRead === 0) return;
    silentMs = socket.bytesRead > receivedBytes ? 0 : silentMs + TICK_MS;
    receivedBytes = socket.bytesRead;
    if (silentMs >= maxSilenceMs) socket.destroy();
    // Node.js's HTTP/2 stops reading until a write is done, which on a slow link would pass for the peer's silence.
    else if (silentMs > 0) (socket as unknown as SocketInternals)._handle.readStart();
  }

  const timer = setInterval(tick, TICK_MS).unref();
  socket.once("close", () => clearInterval(timer));
}

/** grpc-js shows a client's sockets only to its credentials, so this wraps the method that secures each of them. */
export function dropWhenSilent(credentials: ChannelCredentials, maxSilenceMs: number): void {
  const create = credentials._createSecureConnector.bind(credentials);
  credentials._createSecureConnector = (...parameters) => {
    const connector = create(...parameters);
    const connect = connector.connect.bind(connector);
    connector.connect = async (socket) => {
      const secured = await connect(socket);
      watchDialled(socket, maxSilenceMs);
      return secured;
    };
    return connector;
  };
}
