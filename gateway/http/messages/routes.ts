// Anthropic's Messages API.
import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Catalog } from "../../models/catalog.js";
import type { ServedModel } from "../../models/served-model.js";
import { countPrompt, startTurn, type TurnRequest } from "../../text/assistant.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { ANTHROPIC_ERRORS } from "../error-shapes.js";
import { failureOf } from "../errors.js";
import { Usage } from "../generation.js";
import { sendJson } from "../json-reply.js";
import { documented } from "../openapi.js";
import { type Framing, namedFrame, sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { PICTURE_PATHS } from "./blocks.js";
import { conversationOf } from "./conversation.js";
import { MessageBuilder, type MessageEvent } from "./events.js";
import { countSchema, type MessagesBody, messagesSchema, turnOf } from "./request.js";

const FRAMING: Framing<MessageEvent> = {
  event: namedFrame,
  keepAlive: () => namedFrame({ type: "ping" }),
  end: "",
  failure: (error) => namedFrame(ANTHROPIC_ERRORS.bodyOf(failureOf(error))),
};

export function messagesRoutes(app: FastifyInstance, catalog: Catalog): void {
  function read(request: FastifyRequest, body: MessagesBody): { served: ServedModel; turn: TurnRequest } {
    // Agents ask for several of their maker's models, for side tasks too.
    const name = body.model?.startsWith("claude-") && !catalog.has(body.model) ? undefined : body.model;
    const { served, conversation } = chatModel(catalog, request, name, conversationOf(body));
    return { served, turn: turnOf(served, body, conversation, request.allowance) };
  }

  const creating = documented("A message, in Anthropic's dialect", { body: messagesSchema });
  app.post("/v1/messages", withPictures(PICTURE_PATHS, creating), async (request, reply) => {
    const body = validate(messagesSchema, request.body);
    const { served, turn } = read(request, body);
    const { promptTokens, replies } = await startTurn(served, turn, request.closed);
    request.usage = new Usage(promptTokens, 1);
    const builder = new MessageBuilder(served.name, body, request.usage);
    const events = builder.events(replies[0]);
    if (body.stream) return sendEvents(reply, events, FRAMING);
    for await (const _event of events);
    return sendJson(reply, builder.message);
  });

  const counting = documented("The tokens of a message's prompt", { body: countSchema });
  app.post("/v1/messages/count_tokens", withPictures(PICTURE_PATHS, counting), async (request) => {
    const { served, turn } = read(request, validate(countSchema, request.body));
    return { input_tokens: await countPrompt(served, turn, request.closed) };
  });
}
