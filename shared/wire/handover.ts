// The workers of a tensor-parallel group talk to each other directly, yet a node has only one port. So a connection may
// start with a greeting that names an epoch, and the port then hands it to that epoch's worker, before any TLS.
import { once } from "node:events";
import { connect, type Server, type Socket } from "node:net";
import type { Address } from "./address.js";

/** Neither TLS nor HTTP/2 starts with this letter. It is followed by the epoch and the caller's rank. */
const GREETING = "R";
const GREETING_BYTES = 32;
const TIMEOUT_MS = 10_000;
const KEEP_ALIVE_MS = 10_000;

export interface Handover {
  readonly epoch: number;
  readonly rank: number;
  readonly socket: Socket;
}

/** Takes connections that start with a greeting away from `listener`. `take` returns whether it wants one. */
export function divertGreeted(listener: Server, take: (handover: Handover) => boolean): void {
  const accepts = listener.listeners("connection");
  listener.removeAllListeners("connection");
  listener.on("connection", (socket) => {
    const drop = (): void => void socket.destroy();
    const timer = setTimeout(drop, TIMEOUT_MS).unref();
    let head = Buffer.alloc(0);
    function route(): void {
      head = Buffer.concat([head, socket.read() ?? Buffer.alloc(0)]);
      const isGreeted = head.toString("latin1", 0, 1) === GREETING;
      if (head.length < (isGreeted ? GREETING_BYTES : 1)) return;
      clearTimeout(timer);
      socket.off("readable", route);
      if (isGreeted) {
        const [, epoch, rank] = head.toString("latin1").split(" ").map(Number);
        if (!take({ epoch, rank, socket })) drop();
      } else {
        socket.unshift(head);
        for (const accept of accepts) accept.call(listener, socket);
      }
    }
    socket.on("error", drop).on("readable", route);
  });
}

function tune(socket: Socket): Socket {
  return socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
}

/** The worker's answer to a greeting. The caller sends nothing more before it, so no byte is left with the port. */
export function welcome(socket: Socket): Promise<Socket> {
  return new Promise((resolve) => tune(socket).write(GREETING, () => resolve(socket)));
}

/** Resolves once the peer's worker has the connection. */
export async function dialWorker(address: Address, epoch: number, rank: number): Promise<Socket> {
  const socket = tune(connect(address));
  socket.write(`${GREETING} ${epoch} ${rank}`.padEnd(GREETING_BYTES));
  try {
    await once(socket, "readable", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!socket.read(1)) throw new Error("the peer is not running that epoch");
    return socket;
  } catch (error) {
    socket.on("error", () => {}).destroy();
    throw error;
  }
}
