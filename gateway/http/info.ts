// The routes that describe the server.
import type { FastifyInstance } from "fastify";
import { RingletError } from "../../shared/errors.js";
import type { RingView } from "../ring/topology.js";
import { checkModel, nowSeconds, type Served } from "./generation.js";

export function infoRoutes(app: FastifyInstance, served: Served): void {
  const { name, root, text, engine, monitor } = served;
  const card = {
    id: name,
    object: "model",
    created: nowSeconds(),
    owned_by: "ringlet",
    root,
    max_model_len: text.contextTokens,
  };
  const view = (): RingView => ({ ...monitor.view(), ...(engine.isDraining && { state: "draining" }) });

  app.get("/v1/models", () => ({ object: "list", data: [card] }));
  app.get<{ Params: { "*": string } }>("/v1/models/*", (request) => {
    checkModel(served, request.params["*"].replace(/\/$/, ""));
    return card;
  });
  app.get("/v1/topology", () => {
    const { running, waiting, usedPages, cachedPages, pages } = engine.load;
    const { cachedTokens, draftedTokens, acceptedDraftTokens } = engine.tally;
    return {
      ...view(),
      load: { running, waiting, used_pages: usedPages, cached_pages: cachedPages, pages },
      totals: {
        cached_tokens: cachedTokens,
        drafted_tokens: draftedTokens,
        accepted_draft_tokens: acceptedDraftTokens,
      },
    };
  });
  app.get("/health", { config: { open: true } }, () => {
    const { state, reason = "the server is shutting down" } = view();
    if (state === "ready") return { status: "ok" };
    throw new RingletError("unavailable", `The ring cannot serve: ${reason}.`, { code: state });
  });
}
