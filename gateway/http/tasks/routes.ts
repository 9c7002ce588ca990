import type { FastifyInstance } from "fastify";
import { RingletError } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import type { Catalog } from "../../models/catalog.js";
import { fillMask } from "./fill-mask.js";
import { imageClassification } from "./image-classification.js";
import { questionAnswering } from "./question-answering.js";
import type { TaskRoute } from "./task.js";
import { textClassification } from "./text-classification.js";
import { tokenClassification } from "./token-classification.js";

const TASKS: readonly TaskRoute[] = [
  textClassification,
  tokenClassification,
  questionAnswering,
  fillMask,
  imageClassification,
];

export function taskRoutes(app: FastifyInstance, catalog: Catalog): void {
  for (const addRoute of TASKS) addRoute(app, catalog);
  app.post<{ Params: { task: string } }>("/v1/tasks/:task", ({ params }) => {
    const message =
      `There is no task ${quote(params.task)}. The tasks are text-classification, token-classification, ` +
      "question-answering, fill-mask and zero-shot-image-classification. See also /v1/embeddings and /v1/rerank.";
    throw new RingletError("not_found", message, { code: "unknown_task" });
  });
}
