import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { bytesOf } from "../../../shared/floats.js";
import type { Catalog } from "../../models/catalog.js";
import { embed } from "../../tasks/embedding.js";
import { isEmpty, refused } from "../fields.js";
import { LazyList, sendJson } from "../json-reply.js";
import { atMostInputs, list, tokenIds } from "../lists.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";
import { batchRoute, encoderFor, MAX_INPUTS, truncatedLength, truncationFields, usageOf } from "./encoding.js";

const ids = tokenIds({ min: 1 });
const batch = { min: 1, max: MAX_INPUTS };
const inputField = atMostInputs(
  MAX_INPUTS,
  z.union(
    [
      z.string().transform((text) => ({ texts: [text] })),
      list(z.string(), batch).transform((texts) => ({ texts })),
      ids.transform((one) => ({ ids: [one] })),
      list(ids, batch).transform((lists) => ({ ids: lists })),
    ],
    "expected text, token ids, or an array of either",
  ),
);

const embeddingSchema = z.object({
  model: z.string().nullish(),
  input: inputField,
  encoding_format: z.enum(["float", "base64"]).nullish(),
  dimensions: z.int().min(1).nullish(),
  prompt_name: z.string().nullish(),
  input_type: z.string().nullish(),
  ...truncationFields,
  // Other servers' fields. Ignoring one would give vectors that are not the ones asked for.
  add_special_tokens: refused("send token ids to choose the special tokens", (adds) => adds === true),
  output_dimension: refused("use 'dimensions' in its place"),
  output_dtype: refused("vectors are float32", (type) => type === "float"),
  embed_dtype: refused("vectors are float32", (type) => type === "float32"),
  late_chunking: refused("each input is read alone", (late) => late === false),
  normalize: refused("the model's own modules decide whether its vectors are normalised"),
  normalized: refused("the model's own modules decide whether its vectors are normalised"),
  use_activation: refused("the model's own modules decide whether its vectors are normalised"),
  embedding_type: refused("use 'encoding_format' in its place", (type) => type === "float"),
  prompt: refused("use 'prompt_name', or write the prompt into each text", isEmpty),
  instruction: refused("use 'prompt_name', or write the instruction into each text", isEmpty),
  truncation: refused("use 'truncate' in its place", (truncates) => truncates === false),
  task: refused("use 'input_type' or 'prompt_name' in its place"),
});

export function embeddingRoutes(app: FastifyInstance, catalog: Catalog): void {
  const options = batchRoute("A vector for each text", { body: embeddingSchema });
  app.post("/v1/embeddings", options, async (request, reply) => {
    const body = validate(embeddingSchema, request.body);
    const served = requestedModel(catalog, request, body.model, "embedding");
    const encoder = encoderFor(served, request);
    const truncate = body.truncate ?? served.defaults.truncate;
    const vectors = await embed(encoder, {
      inputs: body.input,
      promptName: body.prompt_name ?? undefined,
      inputType: body.input_type ?? undefined,
      dimensions: body.dimensions ?? undefined,
      truncateTo: truncatedLength(body.truncate_prompt_tokens ?? (truncate ? -1 : undefined), encoder),
    });
    const data = new LazyList([...vectors.entries()], ([index, vector]) => ({
      object: "embedding",
      index,
      embedding: body.encoding_format === "base64" ? bytesOf(vector).toString("base64") : Array.from(vector),
    }));
    return sendJson(reply, { object: "list", model: served.name, data, usage: usageOf(encoder) });
  });
}
