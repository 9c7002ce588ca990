// Who may call: browsers' origins and host names, and the API key.
import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import { hostname } from "node:os";
import cors from "@fastify/cors";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { isLoopback, withoutIpv6Mapping } from "../../shared/wire/address.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route is for anyone: it needs no API key, and takes any origin. */
    open?: boolean;
  }
}

export const PROXY_HEADERS = [
  "forwarded",
  "via",
  "x-forwarded-for",
  "x-forwarded-host",
  "x-forwarded-proto",
  "x-real-ip",
];

/** The reply headers that a page from a listed origin may read. */
const EXPOSED_HEADERS = [
  "x-request-id",
  "retry-after",
  "x-should-retry",
  "x-ringlet-ignored-tools",
  "x-truncated-documents",
];

export interface AccessOptions {
  readonly apiKey?: string;
  /** `*` allows any. */
  readonly corsOrigins: readonly string[];
  /** The name or address that the gateway listens on. */
  readonly host?: string;
}

function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

function hasKey({ headers }: FastifyRequest, apiKey: string): boolean {
  const given = [/^Bearer +(.*)$/i.exec(headers.authorization ?? "")?.[1], headers["x-api-key"]];
  return given.some((key) => typeof key === "string" && timingSafeEqual(digest(key), digest(apiKey)));
}

/** Anyone can point a name of theirs at this server (DNS rebinding), and their page then passes as the same origin. */
export function isOwnName(name: string, listeningOn: string | undefined): boolean {
  const machine = hostname().toLowerCase();
  const own = ["localhost", machine, `${machine}.local`, listeningOn?.toLowerCase()];
  return isIP(name.replace(/^\[|\]$/g, "")) !== 0 || own.includes(name) || name.endsWith(".localhost");
}

/** Over plain HTTP a browser's GET has no header that only browsers send, so this goes by several. */
function isFromBrowser({ headers }: FastifyRequest): boolean {
  if (["origin", "referer", "sec-fetch-site"].some((name) => name in headers)) return true;
  // Node's fetch sends a language too, and with it Sec-Fetch-Mode, which a page cannot add.
  return /Gecko/.test(headers["user-agent"] ?? "") || ("accept-language" in headers && !("sec-fetch-mode" in headers));
}

/**
 * A page can set X-Forwarded-For itself, so that alone proves nothing. It cannot set Via. Browsers send Sec-Fetch-Site
 * to a foreign name only over HTTPS, which only a proxy speaks.
 */
function isProxied({ headers }: FastifyRequest): boolean {
  return "via" in headers || ("sec-fetch-site" in headers && PROXY_HEADERS.some((name) => name in headers));
}

export async function guardAccess(app: FastifyInstance, { apiKey, corsOrigins, host }: AccessOptions): Promise<void> {
  const listed = (origin: string): boolean => corsOrigins.includes("*") || corsOrigins.includes(origin);
  /** With a key, a rebinding page can do nothing, so any name will do. */
  const trusts = (name: string): boolean => apiKey !== undefined || isOwnName(name, host);

  // A page can send a body without a preflight, so withholding CORS headers would not keep it out.
  function checkOrigin({ headers }: FastifyRequest): void {
    const { origin } = headers;
    if (origin === undefined || listed(origin)) return;
    const page = URL.canParse(origin) ? new URL(origin) : undefined;
    if (page && page.host === headers.host?.toLowerCase() && trusts(page.hostname)) return;
    const message = `Pages from ${quote(origin)} may not call this server; allow them with --cors-origin.`;
    throw new RingletError("forbidden", message, { code: "origin_not_allowed" });
  }

  // A page's GET to its own origin has no Origin header.
  function checkHost(request: FastifyRequest): void {
    const name = request.host.toLowerCase();
    if (!isLoopback(withoutIpv6Mapping(request.socket.localAddress ?? "")) || trusts(request.hostname.toLowerCase()))
      return;
    if (request.headers.origin !== undefined || !isFromBrowser(request) || isProxied(request)) return;
    if (listed(`http://${name}`) || listed(`https://${name}`)) return;
    const message = `A browser may not call this server as ${quote(name)}. Use localhost, list that origin with --cors-origin, or set --api-key.`;
    throw new RingletError("forbidden", message, { code: "host_not_allowed" });
  }

  // It answers a listed origin's preflights before the key is checked, and reflects the headers that they ask for.
  await app.register(cors, {
    origin: (origin, done) => done(null, origin === undefined || listed(origin)),
    strictPreflight: false,
    exposedHeaders: EXPOSED_HEADERS,
  });
  app.addHook("onRequest", async (request) => {
    if (request.routeOptions.config.open) return;
    checkOrigin(request);
    checkHost(request);
    if (apiKey !== undefined && !hasKey(request, apiKey)) {
      const message =
        "Incorrect API key provided. Send the server's --api-key as 'Authorization: Bearer KEY' or 'x-api-key: KEY'.";
      throw new RingletError("unauthorized", message, { code: "invalid_api_key" });
    }
  });
}
