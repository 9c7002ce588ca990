import Fastify, { type FastifyBaseLogger, type FastifyInstance, LogController } from "fastify";
import { pageRoutes } from "../web/routes.js";
import { type AccessOptions, guardAccess } from "./access.js";
import { metricsRoutes } from "./admin/metrics.js";
import { modelAdminRoutes } from "./admin/models.js";
import { stopRoutes } from "./admin/stop.js";
import { trainingRoutes } from "./admin/training.js";
import { readJsonBody } from "./body.js";
import { chatRoutes } from "./chat/routes.js";
import { completionRoutes } from "./completions/routes.js";
import { embeddingRoutes } from "./encoders/embeddings.js";
import { rerankRoutes } from "./encoders/rerank.js";
import { sendError } from "./errors.js";
import { randomId } from "./generation.js";
import { infoRoutes, type Serving } from "./info.js";
import { trackLifetimes } from "./lifetime.js";
import { messagesRoutes } from "./messages/routes.js";
import { ollamaRoutes } from "./ollama/routes.js";
import { openApiRoutes } from "./openapi.js";
import { logRequests } from "./outcome.js";
import { responsesRoutes } from "./responses/routes.js";
import { taskRoutes } from "./tasks/routes.js";
import { tokenizerRoutes } from "./tokenizer.js";
import { unknownRoute } from "./unknown-route.js";

const RECEIVE_TIMEOUT_MS = 120_000;

export interface AppOptions extends AccessOptions {
  readonly logger?: FastifyBaseLogger;
  /** Absent for a gateway inside a library's caller, which has no operator and so none of an operator's routes. */
  readonly onStop?: () => void;
}

export async function buildApp(serving: Serving, { logger, onStop, ...access }: AppOptions): Promise<FastifyInstance> {
  const app = Fastify({
    loggerInstance: logger,
    logController: new LogController({ disableRequestLogging: true, requestIdLogLabel: "request_id" }),
    requestTimeout: RECEIVE_TIMEOUT_MS,
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true },
    forceCloseConnections: true,
    return503OnClosing: false,
    genReqId: ({ headers }) => /^[\w.:/-]{1,128}$/.exec(String(headers["x-request-id"] ?? ""))?.[0] ?? randomId("req_"),
    frameworkErrors: (error, _request, reply) => void sendError(reply, error),
  });

  // First, because a route keeps the handler that was set when it was added.
  app.setErrorHandler((error, _request, reply) => sendError(reply, error));
  trackLifetimes(app);
  app.addHook("onRequest", async (request, reply) => {
    reply.header("x-request-id", request.id);
    // `curl -d` calls its body a form, so every body is read as JSON whatever it is called.
    delete request.raw.headers["content-type"];
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", readJsonBody);
  openApiRoutes(app);
  // Before the guards, so that what they refuse is logged and counted.
  logRequests(app);
  if (onStop) metricsRoutes(app, serving);
  await guardAccess(app, access);

  app.setNotFoundHandler((request) => {
    throw unknownRoute(request);
  });
  const { catalog } = serving;
  infoRoutes(app, serving);
  completionRoutes(app, catalog);
  chatRoutes(app, catalog);
  responsesRoutes(app, catalog);
  messagesRoutes(app, catalog);
  ollamaRoutes(app, catalog);
  embeddingRoutes(app, catalog);
  rerankRoutes(app, catalog);
  taskRoutes(app, catalog);
  tokenizerRoutes(app, catalog);
  pageRoutes(app);
  if (onStop) {
    modelAdminRoutes(app, catalog, access);
    trainingRoutes(app, catalog, serving.training, access);
    stopRoutes(app, catalog, access, onStop);
  }
  return app;
}
