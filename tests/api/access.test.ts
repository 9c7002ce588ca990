// Who may call each route.
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { beforeAll, describe, expect, it } from "vitest";
import { TRAINING_ROUTES } from "../support/adapters.js";
import { copyOfTiny, tiny } from "../support/fixtures.js";
import { gateway } from "../support/processes.js";

const CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36";
const BROWSER = { "user-agent": CHROME, "accept-language": "en" };
let keyed, keyless, routes;

/** Unlike fetch, this sends exactly the headers that it is given. */
function call({ url }, method, path, headers, body?) {
  return new Promise((resolve, reject) => {
    const answered = async (response) => {
      const { error } = await json(response).catch(() => ({}));
      const fields = typeof error === "object" ? Object.keys(error).join() : "text";
      resolve(error ? [response.statusCode, error.code, fields] : [response.statusCode]);
    };
    request(url + path, { method, headers }, answered)
      .on("error", reject)
      .end(body && JSON.stringify(body));
  });
}

/** In the shape of the path's dialect. */
function refusal(status, code, path = "") {
  if (path.startsWith("/api/")) return [status, undefined, "text"];
  return path.startsWith("/v1/messages")
    ? [status, undefined, "type,message"]
    : [status, code, "message,type,param,code"];
}

beforeAll(async () => {
  const folder = copyOfTiny("qwen3");
  [keyed, keyless] = await Promise.all([
    gateway(folder, ["--api-key", "sesame", "--cors-origin", "http://listed.example"]),
    gateway(folder, ["--cors-origin", "http://listed.example"]),
  ]);
  const { paths } = await (await fetch(`${keyless.url}/openapi.json`)).json();
  const documented = Object.entries(paths).map(([path, { get }]) => [
    get ? "GET" : "POST",
    path.replace("{id}", "qwen3"),
  ]);
  routes = [...documented.filter(([, path]) => path !== "/health"), ["GET", "/openapi.json"], ["GET", "/nothing"]];
});

describe("every route", () => {
  it("needs the key", async () => {
    for (const [method, path] of routes) {
      for (const headers of [{}, { authorization: "Bearer wrong" }, { "x-api-key": "wrong" }])
        expect(await call(keyed, method, path, headers), path).toEqual(refusal(401, "invalid_api_key", path));
    }
  });

  it("refuses an unlisted origin, and its preflight", async () => {
    const headers = { origin: "https://other.example", "access-control-request-method": "POST" };
    for (const [method, path] of routes) {
      for (const [api, verb] of [
        [keyed, "OPTIONS"],
        [keyless, "OPTIONS"],
        [keyless, method],
      ])
        expect(await call(api, verb, path, headers), `${verb} ${path}`).toEqual(
          refusal(403, "origin_not_allowed", path),
        );
    }
  });

  it("refuses a browser under a name that is not the gateway's", async () => {
    for (const [method, path] of routes) {
      const answer = await call(keyless, method, path, { host: "rebound.example:8080", ...BROWSER });
      expect(answer, path).toEqual(refusal(403, "host_not_allowed", path));
    }
  });
});

it.each([
  ["a page that hides its browser", 403, { "user-agent": "curl/8", "accept-language": "*" }],
  ["a page that poses as a proxy", 403, { ...BROWSER, "x-forwarded-for": "192.0.2.1" }],
  ["a program", 200, { "user-agent": "curl/8" }],
  ["Node's fetch", 200, { "user-agent": "node", "accept-language": "*", "sec-fetch-mode": "cors" }],
  ["a browser behind a proxy that sends Via", 200, { ...BROWSER, via: "1.1 Caddy" }],
  ["a browser behind HTTPS", 200, { ...BROWSER, "sec-fetch-site": "same-origin", "x-forwarded-proto": "https" }],
  ["a browser under a listed name", 200, { ...BROWSER, host: "listed.example" }],
  ...["localhost:1", "app.localhost", "[::1]:1", "192.0.2.1"].map((host) => [
    `a browser at ${host}`,
    200,
    { ...BROWSER, host },
  ]),
])("with no key, %s gets %i", async (_, status, headers) => {
  expect((await call(keyless, "GET", "/v1/topology", { host: "foreign.example", ...headers }))[0]).toBe(status);
});

it("takes any name from a browser that has the key", async () => {
  const headers = { ...BROWSER, host: "foreign.example", authorization: "Bearer sesame" };
  expect(await call(keyed, "GET", "/v1/topology", headers)).toEqual([200]);
});

describe("loading and unloading", () => {
  const KEY = { authorization: "Bearer sesame" };
  const page = (host, origin = `http://${host}`) => ({ ...BROWSER, host, origin });
  const SAME_ORIGIN = { "sec-fetch-site": "same-origin" };

  /** A caller that passes the guard is told that its body is missing. */
  async function expectGuard(api, headers, allowed) {
    for (const path of ["/models/load", "/models/unload", ...TRAINING_ROUTES]) {
      const [status] = await call(api, "POST", path, headers);
      expect(status, path).toBe(allowed ? 400 : 403);
    }
  }

  it.each([
    ["a program", true, {}],
    ["its own page", true, { ...page("localhost:8080"), ...SAME_ORIGIN }],
    ["its own page at an address, where a browser sends no Sec-Fetch-Site", true, page("192.0.2.1:8080")],
    ["a program behind a proxy", false, { "x-forwarded-for": "192.0.2.1" }],
    ["its own page behind a proxy", false, { ...page("localhost:8080"), via: "1.1 Caddy" }],
    ["a page on another port", false, page("localhost:8080", "http://localhost:3000")],
    ["a page of another scheme", false, { ...page("localhost", "https://localhost"), "sec-fetch-site": "cross-site" }],
    ["a page with no origin", false, page("localhost:8080", "null")],
    ["a --cors-origin page", false, page("localhost:8080", "http://listed.example")],
    ["a page under a name that points here", false, { ...page("rebound.example"), ...SAME_ORIGIN }],
    ["a --cors-origin page under a name that points here", false, { ...page("listed.example"), ...SAME_ORIGIN }],
  ])("with no key, %s: %s", (_, allowed, headers) => expectGuard(keyless, headers, allowed));

  it.each([
    ["a program behind a proxy", true, { "x-forwarded-for": "192.0.2.1" }],
    ["its own page under any name", true, page("llm.example")],
    [
      "its own page behind a proxy that rewrites Host",
      true,
      { ...page("127.0.0.1:8080", "http://listed.example"), ...SAME_ORIGIN },
    ],
    ["a --cors-origin page", false, page("localhost:8080", "http://listed.example")],
  ])("with the key, %s: %s", (_, allowed, headers) => expectGuard(keyed, { ...KEY, ...headers }, allowed));

  it("takes no folder from a caller behind a proxy, even with the key", async () => {
    const body = { model: tiny("llama") };
    const [status] = await call(keyed, "POST", "/models/load", { ...KEY, via: "1.1 Caddy" }, body);
    // This gateway has no nodes, which a local caller gets far enough to be told.
    expect([status, (await call(keyed, "POST", "/models/load", KEY, body))[0]]).toEqual([403, 503]);
  });

  it("does not let its own page stop the server", async () => {
    const headers = { ...page("localhost:8080"), ...SAME_ORIGIN };
    expect(await call(keyless, "POST", "/stop", headers)).toEqual(refusal(403, "stop_not_allowed"));
  });
});
