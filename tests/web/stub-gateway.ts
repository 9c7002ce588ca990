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

const IDLE = { running: 0, waiting: 0, used_pages: 0, cached_pages: 0, pages: 8 };
const CARD = { aliases: [], state: "ready", quant: "int8", max_model_len: 512, chat: true, recommended_sampling: {} };

/** For `stub.others`. Each replica is given by the names of its nodes. */
export const otherModel = (id, replicas = [], card = {}) => ({ card: { ...CARD, id, ...card }, replicas });

function ringsOf({ view, others }) {
  const { model, state, reason, layers, link_ms, load, nodes, tensor_parallel } = view;
  const first = {
    model,
    state,
    reason,
    layers,
    link_ms,
    load,
    tensor_parallel,
    nodes: nodes.filter((node) => node.layers),
  };
  const rest = others.flatMap(({ card, replicas }) =>
    (replicas.length > 0 ? replicas : [""]).map((names) => ({
      model: card.id,
      state: card.state,
      reason: card.reason,
      layers: 2 * Math.max(1, names.length),
      link_ms: 10,
      load: IDLE,
      nodes: nodesNamed(names),
    })),
  );
  return [first, ...rest];
}

function cardsOf({ view: { model, state, reason }, card, others }) {
  return [{ ...CARD, id: model, state, reason, ...card }, ...others.map((other) => other.card)];
}

export async function stubGateway(view = {}) {
  const { pageRoutes } = await import(`${ROOT}/dist/gateway/web/routes.js`);
  const replies = [];
  const stub = {
    url: "",
    reachable: true,
    /** `card` and `view` describe the default model. */
    card: {},
    others: [],
    view: {
      model: "acme/tiny",
      layers: 6,
      state: "ready",
      uptime_ms: 10_000,
      link_ms: 10,
      nodes: nodesNamed("abc"),
      load: IDLE,
      totals: { generated_tokens: 0, recoveries: 0 },
      events: [],
      training: [],
      ...view,
    },
    /** The next POST, held open. */
    async reply() {
      await expect.poll(() => replies.length).toBeGreaterThan(0);
      return replies.shift();
    },
  };

  const app = Fastify({ forceCloseConnections: true });
  pageRoutes(app);
  app.get("/v1/topology", (_, reply) =>
    stub.reachable ? { ...stub.view, rings: ringsOf(stub) } : reply.hijack().raw.destroy(),
  );
  app.get("/v1/models", () => ({ data: cardsOf(stub) }));
  app.get("/tokenizer_info", ({ query }) => ({
    chat_template: query.model === stub.view.model ? "{{ enable_thinking }}" : "",
  }));
  app.post("/*", ({ url, body }, reply) => {
    const { raw } = reply.hijack();
    const send = (event) => raw.write(`data: ${JSON.stringify(event)}\n\n`);
    replies.push({
      url,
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
