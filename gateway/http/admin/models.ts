// POST /models/load and /models/unload.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { isObject } from "../../../shared/is-object.js";
import type { ModelCard } from "../../../shared/model-view.js";
import type { Catalog } from "../../models/catalog.js";
import { loadRequestSchema } from "../../models/settings.js";
import type { AccessOptions } from "../access.js";
import { clientCard } from "../model-card.js";
import { documented } from "../openapi.js";
import { sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { checkMayManageModels, isLocal } from "./operator.js";

/** Room for every setting at its limit. Zod keeps an issue for each bad element, so megabytes of them take seconds. */
const MAX_LOAD_BODY_BYTES = 256 * 1024;

const unloadSchema = z.object({ model: z.string().min(1) });

/** Null means absent, as on the other routes. The schema is also the config file's, and has no nulls. */
function withoutNulls(value: unknown): unknown {
  if (!isObject(value)) return value;
  const present = Object.entries(value).filter(([, member]) => member !== null);
  return Object.fromEntries(present.map(([key, member]) => [key, withoutNulls(member)]));
}

async function* progressOf(request: FastifyRequest, cards: AsyncIterable<ModelCard>): AsyncGenerator<object> {
  for await (const card of cards) {
    // A load that fails leaves no served name, and the log takes nothing else that a client wrote.
    if (card.state === "ready") request.model = card.id;
    yield clientCard(card);
  }
}

export function modelAdminRoutes(app: FastifyInstance, catalog: Catalog, access: AccessOptions): void {
  const operation = { summary: "Load a model, and answer once it serves", body: loadRequestSchema };
  app.post("/models/load", { config: { operation, maxBodyBytes: MAX_LOAD_BODY_BYTES } }, async (request, reply) => {
    checkMayManageModels(request, access);
    const body = validate(loadRequestSchema, withoutNulls(request.body));
    const progress = progressOf(request, catalog.load(body, { mayNameFolder: isLocal(request) }));
    if (body.stream) return sendEvents(reply, progress);
    let last: object | undefined;
    for await (const card of progress) last = card;
    return last;
  });

  const unloadOptions = documented("Unload a model, once its requests have finished", { body: unloadSchema });
  app.post("/models/unload", unloadOptions, async (request) => {
    checkMayManageModels(request, access);
    const id = await catalog.unload(validate(unloadSchema, request.body).model);
    request.model = id;
    return { id, state: "unloaded" };
  });
}
