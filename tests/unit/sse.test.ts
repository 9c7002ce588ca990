import Fastify from "fastify";
import { expect, it, onTestFinished, vi } from "vitest";
import { AsyncQueue } from "../../gateway/engine/async-queue.js";
import { sendEvents } from "../../gateway/http/sse.js";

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
