import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import type { Catalog } from "../../models/catalog.js";
import type { ServedModel } from "../../models/served-model.js";
import { type StartedTurn, startTurn } from "../../text/assistant.js";
import type { ChatMessage } from "../../text/chat.js";
import { type ReplyEvent, startReplies } from "../../text/reply.js";
import type { TurnEvent } from "../../text/turn-parser.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { Attachments, type Conversation } from "../content.js";
import { isEmpty, refused } from "../fields.js";
import { documented } from "../openapi.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";
import { commonFields, imagesField, keepAlive, replyFormatOf, replySettingsOf, thinkOf } from "./fields.js";
import { loadOrUnload } from "./loading.js";
import { JSON_LINES, sendTurn, type Wording } from "./replies.js";

const generateSchema = commonFields.extend({
  prompt: z.string().nullish(),
  system: z.string().nullish(),
  suffix: z.string().nullish(),
  raw: z.boolean().nullish(),
  images: imagesField,
  template: refused("Go templates are not supported; use 'raw', or start the server with --chat-template", isEmpty),
  context: refused("send the conversation to /api/chat", isEmpty),
});
type Body = z.infer<typeof generateSchema>;

const asResponse: Wording = ({ content, thinking }) => ({ response: content, thinking });

function conversationOf({ system, prompt, images }: Body): Conversation {
  const attachments = new Attachments();
  const question: ChatMessage = {
    role: "user",
    content: attachments.textOf(images, "user", "images") + (prompt ?? ""),
  };
  return { messages: system ? [{ role: "system", content: system }, question] : [question], attachments };
}

async function* asContent(events: AsyncIterable<ReplyEvent>): AsyncGenerator<TurnEvent> {
  for await (const event of events) {
    if (event.type === "finish") yield event;
    if (event.type !== "text") continue;
    yield { type: "token", token: event.token?.ends ? undefined : event.token };
    if (event.text) yield { type: "content", text: event.text };
  }
}

/** Continues the prompt as it is, with no template. */
async function complete(served: ServedModel, request: FastifyRequest, body: Body): Promise<StartedTurn> {
  const needsTemplate = { system: body.system, images: body.images?.length, format: body.format, think: body.think };
  const param = Object.entries(needsTemplate).find(([, value]) => value)?.[0];
  if (param)
    throw invalid(
      `'${param}' needs a chat template, so it cannot be used with 'raw' or 'suffix', or with a model that has none.`,
      { param, code: "invalid_value" },
    );
  const { prompts, defaults } = served;
  const settings = replySettingsOf(served, body, request);
  const prompt = await prompts.completion(body.prompt ?? "", settings.maxTokens, body.suffix ?? "", request.closed);
  const stop = body.options?.stop ? settings.stop : [...defaults.stop, ...defaults.completionStop];
  const extraEndTokens = body.suffix ? prompts.fillEndTokens : [];
  const asked = { ...settings, stop, prompts: [prompt], extraEndTokens, startsText: false };
  return { promptTokens: prompt.length, replies: startReplies(served, asked, request.closed).map(asContent) };
}

function answer(
  served: ServedModel,
  request: FastifyRequest,
  body: Body,
  { messages, attachments }: Conversation,
): Promise<StartedTurn> {
  const chat = { messages, pictureMark: attachments.mark, continueLast: false, ...thinkOf(served, body) };
  const settings = { ...replySettingsOf(served, body, request), format: replyFormatOf(body) };
  const { pictures } = attachments;
  return startTurn(served, { ...settings, chat, pictures, toolChoice: "none", parallelCalls: false }, request.closed);
}

export function generateRoute(app: FastifyInstance, catalog: Catalog): void {
  const operation = documented("A prompt's reply, in Ollama's dialect", {
    body: generateSchema,
    streamType: JSON_LINES,
  });
  app.post("/api/generate", withPictures(/^images\.\d+$/, operation), async (request, reply) => {
    const body = validate(generateSchema, request.body);
    const conversation = conversationOf(body);
    const isLoad = !body.prompt && !body.suffix && !body.images?.length;
    // `ollama stop` comes here for an embedding model too.
    const served =
      isLoad && body.keep_alive === 0
        ? requestedModel(catalog, request, body.model)
        : chatModel(catalog, request, body.model, conversation).served;
    keepAlive(served, request, body.keep_alive);
    if (isLoad) return loadOrUnload(served, request, body, asResponse);
    const isPlain = body.raw || body.suffix || served.text.chatTemplate === undefined;
    const turn = await (isPlain ? complete(served, request, body) : answer(served, request, body, conversation));
    return sendTurn(reply, served, body, turn, asResponse);
  });
}
