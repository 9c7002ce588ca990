// What a request holds from its first byte until its response ends.
import { setMaxListeners } from "node:events";
import type { FastifyInstance } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { type Allowance, MemoryBudget } from "../text/memory-budget.js";

declare module "fastify" {
  interface FastifyRequest {
    /** Aborts when the response ends, finished or not. Closing the connection is the only way for a client to cancel. */
    closed: AbortSignal;
    allowance: Allowance;
  }
}

export function trackLifetimes(app: FastifyInstance): void {
  const budget = new MemoryBudget();
  app.addHook("onRequest", async (request, { raw }) => {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    request.closed = controller.signal;
    request.allowance = budget.open(controller.signal);
    const abort = (): void => controller.abort(new RingletError("invalid", "The client disconnected."));
    if (raw.destroyed || raw.socket?.destroyed) abort();
    else raw.once("close", abort);
  });
}
