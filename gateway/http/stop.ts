// POST /stop, which `ringlet stop` calls.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { isLoopback, withoutIpv6Mapping } from "../../shared/wire/address.js";
import { PROXY_HEADERS } from "./access.js";
import type { Served } from "./generation.js";

const BROWSER_HEADERS = ["origin", "sec-fetch-site"];

function checkCaller({ headers, socket }: FastifyRequest, authenticated: boolean): void {
  const refusal = (message: string): Error => new RingletError("forbidden", message, { code: "stop_not_allowed" });
  if (BROWSER_HEADERS.some((name) => name in headers)) throw refusal("A web page may not stop the server.");
  const { remoteAddress = "", localAddress } = socket;
  const local = isLoopback(withoutIpv6Mapping(remoteAddress)) || remoteAddress === localAddress;
  // A proxy on this machine makes every caller look local.
  if (authenticated || (local && !PROXY_HEADERS.some((name) => name in headers))) return;
  throw refusal("A server with no --api-key can be stopped only from its own machine, and not through a proxy.");
}

/** With `keyed`, every request that gets this far has shown the key. */
export function stopRoutes(app: FastifyInstance, { engine }: Served, keyed: boolean, stop: () => void): void {
  app.post("/stop", (request, reply) => {
    checkCaller(request, keyed);
    const { running, waiting } = engine.load;
    reply.raw.once("close", stop);
    return reply.status(202).send({ status: "stopping", sequences: running + waiting });
  });
}
