import type { FastifyInstance } from "fastify";
import type { Scored } from "../../engine/job.js";
import type { Catalog } from "../../models/catalog.js";
import { startTurn } from "../../text/assistant.js";
import { type Indexed, merge } from "../../text/reply.js";
import type { TurnEvent } from "../../text/turn-parser.js";
import { withPictures } from "../body.js";
import { chatModel } from "../chat-model.js";
import { chunksOf, nowSeconds, randomId, Usage } from "../generation.js";
import { LazyList, sendJson } from "../json-reply.js";
import { chatLogprob } from "../logprobs.js";
import { documented } from "../openapi.js";
import { sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { chatSchema, conversationOf, PICTURE_PATHS, turnOf } from "./request.js";

type Events = AsyncIterable<Indexed<TurnEvent>>;
/** Undefined when log-probabilities were not asked for. */
type Describe = ((token: Scored) => object) | undefined;

/** Log-probabilities go with the text that they belong to, unless this many have gathered, as they do inside a call. */
const MAX_HELD_LOGPROBS = 256;

/** Each delta has only one of text, reasoning and calls, because some clients read only one of them from a chunk. */
async function* streamedChoices(events: Events, describe: Describe, usage: Usage): AsyncGenerator<object> {
  const states: { calls: number; logprobs: object[] }[] = [];
  const choice = (index: number, delta: object, rest?: object): object => ({
    index,
    delta,
    logprobs: null,
    finish_reason: null,
    ...rest,
  });
  for await (const event of events) {
    const { index } = event;
    // Python's SDK lists choices in the order in which they open.
    while (states.length <= index)
      yield choice(states.push({ calls: 0, logprobs: [] }) - 1, { role: "assistant", content: "" });
    const state = states[index];
    const withLogprobs = (content: string): object =>
      choice(index, { content }, describe && { logprobs: { content: state.logprobs.splice(0), refusal: null } });

    if (event.type === "token") {
      if (state.logprobs.length === MAX_HELD_LOGPROBS) yield withLogprobs("");
      if (event.token && describe) state.logprobs.push(describe(event.token));
    } else if (event.type === "call_start") {
      const opening = {
        index: state.calls,
        id: randomId("call_"),
        type: "function",
        function: { name: event.name, arguments: "" },
      };
      yield choice(index, { tool_calls: [opening] });
    } else if (event.type === "call_delta") {
      yield choice(index, { tool_calls: [{ index: state.calls, function: { arguments: event.text } }] });
    } else if (event.type === "call") state.calls++;
    else if (event.type === "finish") {
      usage.add(event, index);
      if (state.logprobs.length > 0) yield withLogprobs("");
      yield choice(index, {}, { finish_reason: event.reason });
    } else yield event.type === "content" ? withLogprobs(event.text) : choice(index, { reasoning_content: event.text });
  }
}

async function wholeChoice(
  events: AsyncIterable<TurnEvent>,
  index: number,
  describe: Describe,
  usage: Usage,
): Promise<object> {
  const texts = { content: "", reasoning: "" };
  const calls: object[] = [];
  const scored: Scored[] = [];
  let reason = "";
  for await (const event of events) {
    if (event.type === "token") {
      if (event.token) scored.push(event.token);
    } else if (event.type === "call") {
      calls.push({
        id: randomId("call_"),
        type: "function",
        function: { name: event.name, arguments: event.arguments },
      });
    } else if (event.type === "finish") {
      usage.add(event, index);
      reason = event.reason;
    } else if (event.type === "content" || event.type === "reasoning") texts[event.type] += event.text;
  }
  const message = {
    role: "assistant",
    content: calls.length > 0 && texts.content === "" ? null : texts.content,
    refusal: null,
    ...(texts.reasoning && { reasoning_content: texts.reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
  const logprobs = describe ? { content: new LazyList(scored, describe), refusal: null } : null;
  return { index, message, logprobs, finish_reason: reason };
}

export function chatRoutes(app: FastifyInstance, catalog: Catalog): void {
  const options = withPictures(PICTURE_PATHS, documented("A chat completion", { body: chatSchema }));
  app.post("/v1/chat/completions", options, async (request, reply) => {
    const signal = request.closed;
    const body = validate(chatSchema, request.body);
    const { served, conversation } = chatModel(catalog, request, body.model, conversationOf(body));
    const { promptTokens, replies } = await startTurn(
      served,
      turnOf(served, body, conversation, request.allowance),
      signal,
    );
    const usage = new Usage(promptTokens, replies.length);
    request.usage = usage;
    const describe: Describe = body.logprobs ? (token) => chatLogprob(served.text.tokenizer, token) : undefined;

    const envelope = {
      id: randomId("chatcmpl-"),
      object: "chat.completion",
      created: nowSeconds(),
      model: served.name,
    };
    if (body.stream) {
      const choices = streamedChoices(merge(replies), describe, usage);
      return sendEvents(reply, chunksOf({ ...envelope, object: "chat.completion.chunk" }, body, choices, usage));
    }
    const choices = await Promise.all(replies.map((events, index) => wholeChoice(events, index, describe, usage)));
    return sendJson(reply, { ...envelope, choices, usage });
  });
}
