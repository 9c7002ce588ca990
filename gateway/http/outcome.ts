// How each request ended, for the log and the metrics. Nothing that a client wrote is part of it.
import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Usage } from "./generation.js";

/** nginx's status for a client that left before the response was complete. */
const CLIENT_CLOSED = 499;

declare module "fastify" {
  interface FastifyRequest {
    /** The served name of the model that the request concerns, whatever alias the client used. */
    model?: string;
    /** Set by the routes that run a model. */
    usage?: Usage;
    /** The code of the error that was sent, which in a stream comes after a 200. */
    errorCode?: string;
  }
}

interface Outcome {
  /** The route's pattern, since a URL may hold anything. */
  readonly route: string;
  readonly model?: string;
  readonly status: number;
  readonly error?: string;
  readonly ms: number;
}

/** Unlike Fastify's own hooks, this also hears of streams and of clients that leave. */
export function onOutcome(app: FastifyInstance, listener: (request: FastifyRequest, outcome: Outcome) => void): void {
  app.addHook("onRequest", async (request, { raw }) => {
    const startedMs = performance.now();
    raw.once("close", () =>
      listener(request, {
        route: request.routeOptions.url ?? "unknown",
        model: request.model,
        status: raw.writableEnded ? raw.statusCode : CLIENT_CLOSED,
        error: request.errorCode,
        ms: Math.round(performance.now() - startedMs),
      }),
    );
  });
}

/** Pages, probes and scrapers poll, so requests that only read are logged at the debug level. */
export function logRequests(app: FastifyInstance): void {
  onOutcome(app, ({ log, method, usage }, outcome) => {
    const failed = outcome.error !== undefined && (outcome.status >= 500 || outcome.status === 200);
    // Replies are counted as they finish, so a request that was cut short has no such counts.
    const whole = outcome.status === 200 && !failed;
    const tokens = usage && {
      prompt_tokens: usage.promptTokens,
      ...(whole && { cached_tokens: usage.cachedTokens, completion_tokens: usage.completionTokens }),
    };
    log[method !== "POST" ? "debug" : failed ? "warn" : "info"]({ method, ...outcome, ...tokens }, "request");
  });
}
