import Fastify from "fastify";
import { expect, it, onTestFinished, vi } from "vitest";
import { AsyncQueue } from "../../gateway/engine/async-queue.js";
import { trackLifetimes } from "../../gateway/http/lifetime.js";
import { messagesRoutes } from "../../gateway/http/messages/routes.js";
import { ollamaRoutes } from "../../gateway/http/ollama/routes.js";
import { responsesRoutes } from "../../gateway/http/responses/routes.js";
import { sendEvents } from "../../gateway/http/sse.js";
import { Prompts } from "../../gateway/text/prompts.js";
import { RingletError } from "../../shared/errors.js";
import { textModelWith } from "../support/scripted-turns.js";

it("keeps a silent stream alive with a comment every 15 s", async () => {
  const events = new AsyncQueue();
  const app = Fastify({ forceCloseConnections: true }).get("/", (_, reply) => sendEvents(reply, events));
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers() && app.close());
  const response = await fetch(url);
  vi.advanceTimersByTime(44_000);
  events.end();
  expect(await response.text()).toBe(": keep-alive\n\n: keep-alive\n\ndata: [DONE]\n\n");
});

it.each([
  ["/v1/messages", { messages: [{ role: "user", content: "Hi" }] }, /^event: ping\ndata: \{"type":"ping"\}$/gm],
  ["/v1/responses", { input: "Hi" }, /^event: keepalive\ndata: .*"sequence_number":[23]\}$/gm],
  ["/api/generate", { prompt: "Hi" }, /^\{.*"response":"","done":false\}$/gm],
])("does so in the dialect of %s during a long prefill, and fails in it too", async (path, body, keepAlive) => {
  const events = new AsyncQueue();
  const text = textModelWith("qwen3.5", ["<|im_end|>"], []);
  const served = {
    name: "slow",
    text,
    prompts: new Prompts(text, undefined),
    capabilities: ["completion"],
    defaults: { stop: [], sampling: {} },
    queue: { checkRoom() {}, submitAll: () => [events] },
  };
  const app = Fastify({ forceCloseConnections: true });
  trackLifetimes(app);
  for (const addRoutes of [messagesRoutes, responsesRoutes, ollamaRoutes])
    addRoutes(app, { use: () => served, firstFor: () => served });
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers() && app.close());
  const headers = { "content-type": "application/json" };
  const response = await fetch(url + path, {
    method: "POST",
    headers,
    body: JSON.stringify({ ...body, stream: true }),
  });
  vi.advanceTimersByTime(44_000);
  events.end(new RingletError("unavailable", "The ring is down."));
  const stream = await response.text();
  expect(stream.match(keepAlive)).toHaveLength(2);
  expect(stream).toMatch(
    path === "/api/generate" ? /\{"error":"The ring is down."\}\n$/ : /event: error\n.*The ring is down/,
  );
});
