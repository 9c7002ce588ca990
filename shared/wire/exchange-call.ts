// The `Exchange` call between two workers. It is gRPC on Node.js's own HTTP/2: every frame finds the processor's caches
// emptied by the weights, and grpc-js then takes twice as long over it.
import {
  connect,
  createSecureServer,
  createServer,
  type Http2Session,
  type Http2Stream,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { messageOf } from "../errors.js";
import { ExchangeFrame, NodeServiceService } from "../generated/node_service.js";
import { MAX_MESSAGE_BYTES, type Security } from "./channel.js";
import { RING_NAME } from "./secret.js";

/** A flag for compression, and the message's length. */
const PREFIX_BYTES = 5;
const GRPC = { "content-type": "application/grpc" };
const OPTIONS = {
  settings: { initialWindowSize: MAX_MESSAGE_BYTES, maxFrameSize: 2 ** 20 },
  /** In megabytes. */
  maxSessionMemory: 256,
};

export interface ExchangeCall {
  /** Resolves once the frame has left this process, or the call has ended. */
  send(frame: ExchangeFrame): Promise<void>;
  close(): void;
}

export interface ExchangeListener {
  onFrame(frame: ExchangeFrame): void;
  onEnd(reason: string): void;
}

function callOn(session: Http2Session, stream: Http2Stream, { onFrame, onEnd }: ExchangeListener): ExchangeCall {
  let pieces: Buffer[] = [];
  let [heldBytes, neededBytes] = [0, PREFIX_BYTES];
  function read(piece: Buffer): void {
    pieces.push(piece);
    heldBytes += piece.length;
    while (heldBytes >= neededBytes) {
      const held = pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
      pieces = [held];
      neededBytes = PREFIX_BYTES + held.readUInt32BE(1);
      if (neededBytes > MAX_MESSAGE_BYTES) throw new Error(`a frame of ${neededBytes} bytes is over the limit`);
      if (heldBytes < neededBytes) return;
      onFrame(ExchangeFrame.decode(held.subarray(PREFIX_BYTES, neededBytes)));
      pieces = heldBytes > neededBytes ? [held.subarray(neededBytes)] : [];
      heldBytes -= neededBytes;
      neededBytes = PREFIX_BYTES;
    }
  }
  stream.on("data", (piece: Buffer) => {
    try {
      read(piece);
    } catch (error) {
      session.destroy(new Error(messageOf(error)));
    }
  });
  stream.on("error", (error) => onEnd(messageOf(error))).on("close", () => onEnd("the peer closed the link"));
  return {
    close: () => session.destroy(),
    send(frame) {
      const message = ExchangeFrame.encode(frame).finish();
      const framed = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
      framed.writeUInt32BE(message.length, framed.writeUInt8(0));
      framed.set(message, PREFIX_BYTES);
      return new Promise((resolve) => stream.write(framed, () => resolve()));
    },
  };
}

function widened(session: Http2Session): Http2Session {
  const widen = (): void => session.setLocalWindowSize(MAX_MESSAGE_BYTES);
  if (session.connecting) session.once("connect", widen);
  else widen();
  return session.on("error", () => {});
}

export function startExchange(socket: Socket, { identity }: Security, listener: ExchangeListener): ExchangeCall {
  const secured = identity ? connectTls({ socket, ...identity, servername: RING_NAME, ALPNProtocols: ["h2"] }) : socket;
  const session = connect(`${identity ? "https" : "http"}://${RING_NAME}`, {
    ...OPTIONS,
    createConnection: () => secured,
  });
  const headers = { ":method": "POST", ":path": NodeServiceService.exchange.path, te: "trailers", ...GRPC };
  return callOn(widened(session), session.request(headers), listener);
}

/** `onCall` hears nothing of a caller that does not have the ring's secret. */
export function acceptExchange(
  socket: Socket,
  { identity }: Security,
  listener: ExchangeListener,
  onCall: (call: ExchangeCall) => void,
): void {
  const server = identity
    ? createSecureServer({ ...OPTIONS, ...identity, requestCert: true, rejectUnauthorized: true })
    : createServer(OPTIONS);
  server.once("session", (session: Http2Session) =>
    widened(session).once("stream", (stream: ServerHttp2Stream) => {
      stream.respond({ ":status": 200, ...GRPC });
      onCall(callOn(session, stream, listener));
    }),
  );
  server.emit("connection", socket);
}
