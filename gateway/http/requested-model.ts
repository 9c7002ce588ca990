import type { FastifyRequest } from "fastify";
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { type Capability, routeFor } from "../../shared/model/capabilities.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";

function checkCapable({ name, capabilities }: ServedModel, needed: Capability, catalog: Catalog): void {
  if (capabilities.includes(needed)) return;
  const routes = [...new Set(capabilities.map(routeFor))].join(" or ");
  const other = catalog.firstFor(needed);
  const instead = other ? ` For ${needed}, ask for the model ${quote(other.name)}.` : "";
  const message = `The model ${quote(name)} is not for ${needed}; send its requests to ${routes}.${instead}`;
  throw invalid(message, { param: "model", code: "wrong_task" });
}

/**
 * The model that a request names or, if it names none, the first that can do what is `needed`. It cannot be unloaded
 * until the response has ended.
 */
export function requestedModel(
  catalog: Catalog,
  request: FastifyRequest,
  name: string | null | undefined,
  needed?: Capability,
): ServedModel {
  const served = catalog.use(name || (needed && catalog.firstFor(needed)?.name), request.closed);
  request.model = served.name;
  if (needed) checkCapable(served, needed, catalog);
  return served;
}
