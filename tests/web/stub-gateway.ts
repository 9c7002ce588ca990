// The built page over a gateway whose topology and replies a test sets, for what a real ring cannot be held at.
import Fastify from "fastify";
import { expect, onTestFinished } from "vitest";
import { ROOT } from "../support/fixtures.js";
import { openPage, say, texts } from "./browser.js";

const MIB = 2 ** 20;

/** Each node has two layers. */
export const nodesNamed = (names) =>
  [...names].map((id, index) => ({
    id,
    address: `127.0.0.1:${7000 + index}`,
    device: "cpu",
    chip: "A processor with a name that is longer than any card is wide",
    layers: { start: 2 * index, end: 2 * index + 2 },
    memory: { limit_bytes: 2048 * MIB, planned_bytes: 512 * MIB, rss_bytes: 300 * MIB },
    busy: 0.25,
    step_ms: 8,
    link_ms: 11 + index,
  }));

export async function stubGateway(view = {}) {
  const { pageRoutes } = await import(`${ROOT}/dist/gateway/web/routes.js`);
  const replies = [];
  const stub = {
    url: "",
    reachable: true,
    card: {},
    view: {
      model: "acme/tiny",
      quant: "int8",
      layers: 6,
      context_tokens: 512,
      chat: true,
      epoch: 1,
      state: "ready",
      uptime_ms: 10_000,
      link_ms: 10,
      nodes: nodesNamed("abc"),
      load: { running: 0, waiting: 0, used_pages: 0, cached_pages: 0, pages: 8 },
      totals: { generated_tokens: 0, recoveries: 0 },
      events: [],
      ...view,
    },
    /** The next chat request, held open. */
    async reply() {
      await expect.poll(() => replies.length).toBeGreaterThan(0);
      return replies.shift();
    },
  };

  const app = Fastify({ forceCloseConnections: true });
  pageRoutes(app);
  app.get("/v1/topology", (_, reply) => (stub.reachable ? stub.view : reply.hijack().raw.destroy()));
  app.get("/v1/models", () => ({ data: [stub.card] }));
  app.get("/tokenizer_info", () => ({ chat_template: "{{ enable_thinking }}" }));
  app.post("/v1/chat/completions", ({ body }, reply) => {
    const { raw } = reply.hijack();
    const send = (event) => raw.write(`data: ${JSON.stringify(event)}\n\n`);
    replies.push({
      body,
      raw,
      send,
      say: (content) => send({ choices: [{ delta: { content } }] }),
      fail: (error) => raw.end(`data: ${JSON.stringify({ error })}\n\n`),
      refuse: (status, error) => raw.writeHead(status).end(JSON.stringify({ error })),
      end: () => raw.end("data: [DONE]\n\n"),
    });
  });
  stub.url = await app.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(() => app.close());
  return stub;
}

/** A page that has sent `question`, and the open request. */
export async function asked(question, options?, prepare?) {
  const stub = await stubGateway();
  const page = await openPage(stub.url, options, prepare);
  await say(page, question);
  return { stub, page, reply: await stub.reply() };
}

/** Sends a message, has it answered in full, and returns the request's body. */
export async function exchange(stub, page, question, answer) {
  await say(page, question);
  const reply = await stub.reply();
  reply.say(answer);
  reply.end();
  await texts(page, "#send").toEqual(["Send"]);
  return reply.body;
}
