// The routes that describe the server.
import type { FastifyInstance } from "fastify";
import { RingletError } from "../../shared/errors.js";
import type { ClusterMonitor } from "../cluster/monitor.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import type { TrainingRuns } from "../training/runs.js";
import { clientCard } from "./model-card.js";
import { documented } from "./openapi.js";
import { modelTopology, Topology } from "./topology.js";

/** What the routes serve. */
export interface Serving {
  readonly catalog: Catalog;
  readonly monitor: ClusterMonitor;
  readonly training: TrainingRuns;
}

/** A swapped model counts, since a request brings it back. */
export function takesRequests({ deployment, queue }: ServedModel): boolean {
  const { state } = deployment.status;
  return !queue.isDraining && (state === "ready" || state === "swapped");
}

function health({ catalog, monitor }: Serving): object {
  if (catalog.served.some(takesRequests)) return { status: "ok" };
  const { state, reason = "the server is shutting down" } = modelTopology(catalog.default, monitor);
  throw new RingletError("unavailable", `The ring cannot serve: ${reason}.`, { code: state });
}

export function infoRoutes(app: FastifyInstance, serving: Serving): void {
  const { catalog, monitor } = serving;
  const topology = new Topology(catalog, monitor);
  app.get("/v1/models", documented("Every model and its state, the default first"), () => ({
    object: "list",
    data: catalog.cards().map(clientCard),
  }));
  app.get<{ Params: { "*": string } }>("/v1/models/*", documented("One model, by its name or an alias"), (request) =>
    clientCard(catalog.cardOf(request.params["*"].replace(/\/$/, ""))),
  );
  app.get("/v1/topology", documented("The nodes, and each model's rings and load"), () => ({
    ...topology.view(),
    training: serving.training.views,
  }));
  const operation = { summary: "200 only while some model takes requests" };
  app.get("/health", { config: { open: true, operation } }, () => health(serving));
}
