// The routes that describe the server.
import type { FastifyInstance } from "fastify";
import { RingletError } from "../../shared/errors.js";
import type { TopologyView } from "../../shared/topology-view.js";
import { checkModel, nowSeconds, type Served } from "./generation.js";

export function topologyOf({ name, quant, layers, text, engine, monitor }: Served): TopologyView {
  const { running, waiting, usedPages, cachedPages, pages } = engine.load;
  const { tally } = engine;
  return {
    model: name,
    quant,
    layers,
    context_tokens: text.contextTokens,
    chat: text.chatTemplate !== undefined,
    ...monitor.view(),
    ...(engine.isDraining && { state: "draining" }),
    load: { running, waiting, used_pages: usedPages, cached_pages: cachedPages, pages },
    totals: {
      prompt_tokens: tally.promptTokens,
      generated_tokens: tally.generatedTokens,
      cached_tokens: tally.cachedTokens,
      drafted_tokens: tally.draftedTokens,
      accepted_draft_tokens: tally.acceptedDraftTokens,
      recoveries: monitor.recoveries,
    },
  };
}

export function infoRoutes(app: FastifyInstance, served: Served): void {
  const { name, root, text } = served;
  const card = {
    id: name,
    object: "model",
    created: nowSeconds(),
    owned_by: "ringlet",
    root,
    max_model_len: text.contextTokens,
    recommended_sampling: served.recommended,
  };

  app.get("/v1/models", () => ({ object: "list", data: [card] }));
  app.get<{ Params: { "*": string } }>("/v1/models/*", (request) => {
    checkModel(served, request.params["*"].replace(/\/$/, ""));
    return card;
  });
  app.get("/v1/topology", () => topologyOf(served));
  app.get("/health", { config: { open: true } }, () => {
    const { state, reason = "the server is shutting down" } = topologyOf(served);
    if (state === "ready") return { status: "ok" };
    throw new RingletError("unavailable", `The ring cannot serve: ${reason}.`, { code: state });
  });
}
