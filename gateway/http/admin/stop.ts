// POST /stop, which `ringlet stop` calls.
import type { FastifyInstance } from "fastify";
import { sum } from "../../../shared/sum.js";
import type { Catalog } from "../../models/catalog.js";
import type { AccessOptions } from "../access.js";
import { documented } from "../openapi.js";
import { checkMayStop } from "./operator.js";

export function stopRoutes(app: FastifyInstance, catalog: Catalog, access: AccessOptions, stop: () => void): void {
  app.post("/stop", documented("Drain, and end the gateway and its nodes", { status: 202 }), (request, reply) => {
    checkMayStop(request, access);
    const sequences = sum(catalog.served.map(({ queue }) => queue.load.running + queue.load.waiting));
    reply.raw.once("close", stop);
    return reply.status(202).send({ status: "stopping", sequences });
  });
}
