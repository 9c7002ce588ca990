import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { Catalog } from "../../models/catalog.js";
import { startTurn, type TurnRequest } from "../../text/assistant.js";
import type { ChatMessage } from "../../text/chat.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { Attachments, type Conversation, withPrefill } from "../content.js";
import { jsonObject, list } from "../lists.js";
import { documented } from "../openapi.js";
import { functionFields, longToolName, MAX_MESSAGES, MAX_PARTS, MAX_TOOLS, toolOf } from "../turn-fields.js";
import { validate } from "../validate.js";
import { commonFields, imagesField, keepAlive, replyFormatOf, replySettingsOf, thinkOf } from "./fields.js";
import { loadOrUnload } from "./loading.js";
import { JSON_LINES, sendTurn, type Wording } from "./replies.js";

const call = z.object({
  id: z.string().nullish(),
  function: z.object({ name: z.string(), arguments: jsonObject.nullish() }),
});

const message = z.object({
  role: z
    .string()
    .toLowerCase()
    .pipe(z.enum(["system", "developer", "user", "assistant", "tool"])),
  content: z.string().nullish(),
  thinking: z.string().nullish(),
  images: imagesField,
  tool_calls: list(call, { max: MAX_PARTS }).nullish(),
  tool_name: z.string().nullish(),
  tool_call_id: z.string().nullish(),
});

const chatSchema = commonFields.extend({
  messages: list(message, { max: MAX_MESSAGES }).nullish(),
  tools: list(z.object({ function: functionFields.extend({ name: longToolName }) }), { max: MAX_TOOLS }).nullish(),
});

/** Calls need have no ids. A result answers the first open call that has its id or its tool's name. */
function conversationOf(given: readonly z.infer<typeof message>[]): Conversation {
  const attachments = new Attachments();
  let unanswered: { id: string; name: string }[] = [];
  const messages = given.map(({ role, tool_name, tool_call_id, ...each }, index): ChatMessage => {
    const content = attachments.textOf(each.images, role, `messages[${index}].images`) + (each.content ?? "");
    if (role === "tool") {
      const answered = unanswered.findIndex(({ id, name }) =>
        tool_call_id ? id === tool_call_id : name === tool_name,
      );
      const callId = unanswered.splice(Math.max(0, answered), 1).at(0)?.id;
      return { role, content, name: tool_name || undefined, callId };
    }
    const calls = (each.tool_calls ?? []).map(({ id, function: called }, position) => ({
      id: id || `call_${index}_${position}`,
      name: called.name,
      arguments: JSON.stringify(called.arguments ?? {}),
    }));
    unanswered = [...calls];
    return { role, content, reasoning: each.thinking || undefined, calls: calls.length > 0 ? calls : undefined };
  });
  return { messages, attachments };
}

const asMessage: Wording = (said) => ({ message: { role: "assistant", ...said } });

export function chatRoute(app: FastifyInstance, catalog: Catalog): void {
  const operation = documented("A chat reply, in Ollama's dialect", { body: chatSchema, streamType: JSON_LINES });
  app.post("/api/chat", withPictures(/^messages\.\d+\.images\.\d+$/, operation), async (request, reply) => {
    const body = validate(chatSchema, request.body);
    const { served, conversation } = chatModel(catalog, request, body.model, conversationOf(body.messages ?? []));
    const { messages, attachments } = conversation;
    keepAlive(served, request, body.keep_alive);
    if (messages.length === 0) return loadOrUnload(served, request, body, asMessage);
    const turn: TurnRequest = {
      ...replySettingsOf(served, body, request),
      toolChoice: "auto",
      parallelCalls: true,
      format: replyFormatOf(body),
      pictures: attachments.pictures,
      chat: {
        ...withPrefill(messages),
        pictureMark: attachments.mark,
        tools: body.tools?.map((tool) => toolOf(tool.function)),
        ...thinkOf(served, body),
      },
    };
    return sendTurn(reply, served, body, await startTurn(served, turn, request.closed), asMessage);
  });
}
