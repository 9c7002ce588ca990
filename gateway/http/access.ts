// Who may call: browser origins, and the API key.
import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import { hostname } from "node:os";
import cors from "@fastify/cors";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route is for anyone: it needs no API key, and takes any origin. */
    open?: boolean;
  }
}

export interface AccessOptions {
  readonly apiKey?: string;
  /** `*` allows any. */
  readonly corsOrigins: readonly string[];
}

function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

function hasKey(request: FastifyRequest, apiKey: string): boolean {
  const given = /^Bearer +(.*)$/i.exec(request.headers.authorization ?? "")?.[1] ?? "";
  return timingSafeEqual(digest(given), digest(apiKey));
}

/**
 * Whether a request comes from the gateway's own page. Anyone can point a name of theirs at this server and so pass
 * as the same origin, so without a key only addresses and this machine's own names count.
 */
function isOwnPage(origin: string, { headers }: FastifyRequest, keyed: boolean): boolean {
  const page = URL.canParse(origin) ? new URL(origin) : undefined;
  if (!page || page.host !== headers.host?.toLowerCase()) return false;
  const own = hostname().toLowerCase();
  const name = page.hostname.replace(/^\[|\]$/g, "");
  return keyed || isIP(name) !== 0 || ["localhost", own, `${own}.local`].includes(name);
}

export async function guardAccess(app: FastifyInstance, { apiKey, corsOrigins }: AccessOptions): Promise<void> {
  const listed = (origin: string): boolean => corsOrigins.includes("*") || corsOrigins.includes(origin);
  // It answers preflights before the key is checked, and reflects the headers that they ask for.
  await app.register(cors, {
    origin: (origin, done) => done(null, origin === undefined || listed(origin)),
    strictPreflight: false,
    exposedHeaders: ["x-request-id", "retry-after", "retry-after-ms", "x-should-retry"],
  });
  app.addHook("onRequest", async (request) => {
    const { origin } = request.headers;
    if (request.routeOptions.config.open) return;
    // A page can send a body without a preflight, so withholding CORS headers would not keep it out.
    if (origin !== undefined && !listed(origin) && !isOwnPage(origin, request, apiKey !== undefined)) {
      const message = `Pages from ${quote(origin)} may not call this server; allow them with --cors-origin.`;
      throw new RingletError("forbidden", message, { code: "origin_not_allowed" });
    }
    if (apiKey !== undefined && !hasKey(request, apiKey)) {
      const message = "Incorrect API key provided. Send the server's --api-key as 'Authorization: Bearer KEY'.";
      throw new RingletError("unauthorized", message, { code: "invalid_api_key" });
    }
  });
}
