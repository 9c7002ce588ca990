// Who may stop the server or change its models. These checks come on top of those that every route has.
import type { FastifyRequest } from "fastify";
import { RingletError } from "../../../shared/errors.js";
import { isLoopback, withoutIpv6Mapping } from "../../../shared/wire/address.js";
import { type AccessOptions, isOwnName, PROXY_HEADERS } from "../access.js";

/** A proxy on this machine makes every caller look local, so a request that shows signs of one is not. */
export function isLocal({ headers, socket }: FastifyRequest): boolean {
  const { remoteAddress = "", localAddress } = socket;
  const local = isLoopback(withoutIpv6Mapping(remoteAddress)) || remoteAddress === localAddress;
  return local && !PROXY_HEADERS.some((name) => name in headers);
}

/** If the server has a key, every request that gets this far has shown it. */
function isOperator(request: FastifyRequest, { apiKey }: AccessOptions): boolean {
  return apiKey !== undefined || isLocal(request);
}

/** A browser sends Origin with every POST. */
function isFromPage({ headers }: FastifyRequest): boolean {
  return "origin" in headers || "sec-fetch-site" in headers;
}

/** `--cors-origin` has no say here: it lets a page use the models, not manage them. */
function isFromOwnPage({ headers }: FastifyRequest, { apiKey, host }: AccessOptions): boolean {
  const { origin = "", "sec-fetch-site": site } = headers;
  if (site !== undefined && site !== "same-origin") return false;
  const page = URL.canParse(origin) ? new URL(origin) : undefined;
  const matchesHost = page !== undefined && page.host === headers.host?.toLowerCase();
  // A proxy may rewrite Host, and then only the browser knows that the origins are the same.
  if (apiKey !== undefined) return matchesHost || site === "same-origin";
  // A site that points its own name at this server (DNS rebinding) has the same origin too.
  return matchesHost && isOwnName(page.hostname, host);
}

export function checkMayStop(request: FastifyRequest, access: AccessOptions): void {
  const refusal = (message: string): Error => new RingletError("forbidden", message, { code: "stop_not_allowed" });
  if (isFromPage(request)) throw refusal("A web page may not stop the server.");
  if (!isOperator(request, access))
    throw refusal("A server with no --api-key can be stopped only from its own machine, and not through a proxy.");
}

export function checkMayManageModels(request: FastifyRequest, access: AccessOptions): void {
  const refusal = (message: string): Error => new RingletError("forbidden", message, { code: "load_not_allowed" });
  if (!isOperator(request, access)) {
    throw refusal(
      "A server with no --api-key loads, unloads and trains models only for callers on its own machine, and not through a proxy.",
    );
  }
  if (isFromPage(request) && !isFromOwnPage(request, access)) {
    throw refusal(
      "No web page but the gateway's own may load, unload or train models. With no --api-key, open it at localhost or an address.",
    );
  }
}
