import type { FastifyRequest } from "fastify";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";

/** The model that a request names, or the default. It cannot be unloaded until the response has ended. */
export function requestedModel(
  catalog: Catalog,
  request: FastifyRequest,
  name: string | null | undefined,
): ServedModel {
  const served = catalog.use(name, request.closed);
  request.model = served.name;
  return served;
}
