// The routes that describe the server.
import type { FastifyInstance } from "fastify";
import { RingletError } from "../../shared/errors.js";
import type { TopologyView } from "../../shared/topology-view.js";
import { type ClusterMonitor, loadView } from "../cluster/monitor.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import { openAiCard } from "./model-card.js";
import { documented } from "./openapi.js";

/** What the routes serve. */
export interface Serving {
  readonly catalog: Catalog;
  readonly monitor: ClusterMonitor;
}

/** A swapped model counts, since a request brings it back. */
export function takesRequests({ deployment, queue }: ServedModel): boolean {
  const { state } = deployment.status;
  return !queue.isDraining && (state === "ready" || state === "swapped");
}

/** Everything in the topology but its `rings`, as it would be if this model were the default. */
export function modelTopology(served: ServedModel, monitor: ClusterMonitor): Omit<TopologyView, "rings"> {
  const { name, quant, layers, text, queue, deployment } = served;
  const { tally } = queue;
  const view = monitor.view(deployment);
  // Older clients read this field, and know no `swapped`.
  const state = view.state === "swapped" ? "waiting" : view.state;
  return {
    model: name,
    quant,
    layers,
    context_tokens: text.contextTokens,
    chat: text.chatTemplate !== undefined,
    ...view,
    state: queue.isDraining ? "draining" : state,
    load: loadView(queue.load),
    totals: {
      prompt_tokens: tally.promptTokens,
      generated_tokens: tally.generatedTokens,
      cached_tokens: tally.cachedTokens,
      drafted_tokens: tally.draftedTokens,
      accepted_draft_tokens: tally.acceptedDraftTokens,
      recoveries: monitor.recoveriesOf(deployment),
    },
  };
}

function topologyOf({ catalog, monitor }: Serving): TopologyView {
  const rings = catalog.served.flatMap(({ deployment, queue }) =>
    monitor.ringViews(deployment, (ring) => queue.loadOf(ring)),
  );
  return { ...modelTopology(catalog.default, monitor), rings };
}

function health({ catalog, monitor }: Serving): object {
  if (catalog.served.some(takesRequests)) return { status: "ok" };
  const { state, reason = "the server is shutting down" } = modelTopology(catalog.default, monitor);
  throw new RingletError("unavailable", `The ring cannot serve: ${reason}.`, { code: state });
}

export function infoRoutes(app: FastifyInstance, serving: Serving): void {
  const { catalog } = serving;
  app.get("/v1/models", documented("Every model and its state, the default first"), () => ({
    object: "list",
    data: catalog.cards().map(openAiCard),
  }));
  app.get<{ Params: { "*": string } }>("/v1/models/*", documented("One model, by its name or an alias"), (request) =>
    openAiCard(catalog.cardOf(request.params["*"].replace(/\/$/, ""))),
  );
  app.get("/v1/topology", documented("The nodes, and each model's rings and load"), () => topologyOf(serving));
  const operation = { summary: "200 only while some model takes requests" };
  app.get("/health", { config: { open: true, operation } }, () => health(serving));
}
