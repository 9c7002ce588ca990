import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import type { Catalog } from "../../models/catalog.js";
import { embed } from "../../tasks/embedding.js";
import { batchRoute, encoderFor, MAX_INPUTS } from "../encoders/encoding.js";
import { LazyList, sendJson } from "../json-reply.js";
import { list } from "../lists.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";
import { keepAlive, keepAliveField } from "./fields.js";
import { nanoseconds } from "./replies.js";

const fields = z.object({
  model: z.string().nullish(),
  truncate: z.boolean().nullish(),
  dimensions: z.int().min(0).nullish(),
  keep_alive: keepAliveField,
});
const oneText = z.string().transform((text) => (text === "" ? [] : [text]));
const embedSchema = fields.extend({
  input: z.union([oneText, list(z.string(), { max: MAX_INPUTS })], "expected a text or an array of texts").nullish(),
});
const embeddingsSchema = fields.extend({ prompt: oneText.nullish() });

export function embedRoutes(app: FastifyInstance, catalog: Catalog): void {
  async function vectorsOf(
    request: FastifyRequest,
    body: z.infer<typeof fields>,
    texts: readonly string[],
  ): Promise<readonly Float32Array[]> {
    const served = requestedModel(catalog, request, body.model, "embedding");
    keepAlive(served, request, body.keep_alive);
    if (texts.length === 0) return [];
    const encoder = encoderFor(served, request);
    // Ollama cuts long texts unless it is told not to.
    const truncateTo = body.truncate === false ? undefined : encoder.contextTokens;
    return embed(encoder, { inputs: { texts }, dimensions: body.dimensions || undefined, truncateTo });
  }

  const many = batchRoute("A vector for each text, in Ollama's dialect", { body: embedSchema });
  app.post("/api/embed", many, async (request, reply) => {
    const body = validate(embedSchema, request.body);
    const vectors = await vectorsOf(request, body, body.input ?? []);
    return sendJson(reply, {
      model: body.model || request.model,
      embeddings: new LazyList(vectors, (vector) => Array.from(vector)),
      total_duration: nanoseconds(reply.elapsedTime),
      load_duration: 0,
      prompt_eval_count: request.usage?.promptTokens ?? 0,
    });
  });

  const one = batchRoute("One text's vector, in Ollama's older form", { body: embeddingsSchema });
  app.post("/api/embeddings", one, async (request) => {
    const body = validate(embeddingsSchema, request.body);
    const [vector = []] = await vectorsOf(request, body, body.prompt ?? []);
    return { embedding: Array.from(vector) };
  });
}
