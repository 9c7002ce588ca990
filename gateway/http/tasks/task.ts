// What each of Hugging Face's tasks needs to become POST /v1/tasks/TASK.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { type Capability, routeFor } from "../../../shared/model/capabilities.js";
import type { Catalog } from "../../models/catalog.js";
import type { ServedModel } from "../../models/served-model.js";
import { withPictures } from "../body.js";
import { batchRoute, MAX_INPUTS } from "../encoders/encoding.js";
import { sendJson } from "../json-reply.js";
import { list } from "../lists.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";

/** Hugging Face's clients take a URL and put no model in the body. */
const querySchema = z.object({ model: z.string().nullish() });

export interface Task<Inputs, Parameters> {
  readonly name: Capability;
  readonly summary: string;
  readonly inputs: z.ZodType<Inputs>;
  /** A strict object whose fields are all optional, so that a parameter is never dropped. */
  readonly parameters: z.ZodType<Parameters>;
  /** Where the body has pictures, which may take it past the limit for a batch of texts. */
  readonly picturePaths?: RegExp;
  /** Gives the reply, in which a list that may be long is a LazyList. */
  answer(
    inputs: Inputs,
    parameters: Partial<Parameters>,
    served: ServedModel,
    request: FastifyRequest,
  ): Promise<object>;
}

export type TaskRoute = (app: FastifyInstance, catalog: Catalog) => void;

export interface OneOrMany<Item> {
  readonly items: Item[];
  /** Whether the client sent a list, and so gets one. */
  readonly many: boolean;
}

export function oneOrMany<Item>(item: z.ZodType<Item>, expected: string, max = MAX_INPUTS): z.ZodType<OneOrMany<Item>> {
  return z.union(
    [
      list(item, { min: 1, max }).transform((items) => ({ items, many: true })),
      item.transform((one) => ({ items: [one], many: false })),
    ],
    `expected ${expected}, or an array of such`,
  );
}

export function taskRoute<Inputs, Parameters>(task: Task<Inputs, Parameters>): TaskRoute {
  const schema = z.strictObject({
    model: z.string().nullish(),
    inputs: task.inputs,
    parameters: task.parameters.nullish(),
    /** Hugging Face's `wait_for_model` and `use_cache`, which change no answer. */
    options: z.unknown().optional(),
  });
  const ofTexts = batchRoute(task.summary, { body: schema, query: querySchema });
  const options = task.picturePaths ? withPictures(task.picturePaths, ofTexts) : ofTexts;
  return (app, catalog) =>
    void app.post(routeFor(task.name), options, async (request, reply) => {
      const { model, inputs, parameters } = validate(schema, request.body);
      const served = requestedModel(catalog, request, model ?? validate(querySchema, request.query).model, task.name);
      return sendJson(reply, await task.answer(inputs, parameters ?? {}, served, request));
    });
}
