import Fastify from "fastify";
import { expect, it } from "vitest";
import { guardAccess } from "../../gateway/http/access.js";

it("lets a page from a listed origin read every header that a reply may have for it", async () => {
  const origin = "https://ui.example";
  const app = Fastify();
  await guardAccess(app, { corsOrigins: [origin] });
  app.post("/rerank", () => []);
  const { headers } = await app.inject({ method: "POST", url: "/rerank", headers: { origin } });
  expect(headers["access-control-expose-headers"].split(", ")).toEqual([
    "x-request-id",
    "retry-after",
    "x-should-retry",
    "x-ringlet-ignored-tools",
    "x-truncated-documents",
  ]);
});
