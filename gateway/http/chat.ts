import type { FastifyInstance } from "fastify";
import { z } from "zod";
import type { Chat } from "../text/chat-template.js";
import { validate } from "./body.js";
import { generationFields, isEmptyList, refused } from "./fields.js";
import {
  checkModel,
  chunksOf,
  disconnectSignal,
  generate,
  nowSeconds,
  randomId,
  type Served,
  usageOf,
  wholeReply,
} from "./generation.js";
import { sendEvents } from "./sse.js";

const MAX_MESSAGES = 4096;

const part = z
  .object({
    type: z.string().refine((type) => type === "text", "only text is supported, not images, audio or files"),
    text: z.string(),
  })
  .transform(({ text }) => text);

const message = z
  .object({
    role: z.enum(["system", "developer", "user", "assistant", "tool"]),
    content: z
      .union([z.string(), z.array(part).transform((parts) => parts.join(""))], "expected a string or an array of parts")
      .nullish(),
    name: z.string().nullish(),
    prefix: z.boolean().nullish(),
    tool_calls: refused("tools are not supported", isEmptyList),
  })
  .refine(({ role, content }) => role === "assistant" || typeof content === "string", {
    path: ["content"],
    error: "only an assistant message may have no content",
    params: { code: "missing_required_parameter" },
  });

const effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]).nullish();

const chatSchema = generationFields.extend({
  messages: z.array(message).min(1).max(MAX_MESSAGES),
  max_completion_tokens: z.int().min(1).nullish(),
  max_tokens: z.int().min(1).nullish(),
  reasoning_effort: effort,
  reasoning: z.object({ effort }).nullish(),
  chat_template_kwargs: z.record(z.string(), z.unknown()).nullish(),
  logprobs: refused("logprobs are not supported", (wanted) => wanted === false),
  top_logprobs: refused("logprobs are not supported"),
  tools: refused("tools are not supported", isEmptyList),
  functions: refused("tools are not supported", isEmptyList),
  tool_choice: refused("tools are not supported", (choice) => choice === "none" || choice === "auto"),
  audio: refused("audio output is not supported"),
});

function chatOf(body: z.infer<typeof chatSchema>): Chat {
  const last = body.messages.at(-1);
  return {
    messages: body.messages.map(({ role, content, name }) => ({
      role,
      content: content ?? "",
      name: name ?? undefined,
    })),
    continueLast: last?.role === "assistant" && last.prefix === true,
    thinking: (body.reasoning_effort ?? body.reasoning?.effort ?? "none") !== "none",
    variables: body.chat_template_kwargs ?? undefined,
  };
}

export function chatRoutes(app: FastifyInstance, served: Served): void {
  app.post("/v1/chat/completions", async (request, reply) => {
    const signal = disconnectSignal(reply);
    const body = validate(chatSchema, request.body);
    checkModel(served, body.model);
    served.engine.checkRoom();
    const chat = chatOf(body);
    const limit = body.max_completion_tokens ?? body.max_tokens ?? served.defaults.maxTokens;
    const prompt = await served.prompts.chat(chat, limit ?? 1);
    const events = generate(
      served,
      body,
      { prompt, maxTokens: limit ?? Infinity, startsText: !chat.continueLast },
      signal,
    );

    const envelope = {
      id: randomId("chatcmpl-"),
      object: "chat.completion",
      created: nowSeconds(),
      model: served.name,
    };
    if (!body.stream) {
      const { text, finish } = await wholeReply(events);
      const answer = { role: "assistant", content: text, refusal: null };
      const choices = [{ index: 0, message: answer, logprobs: null, finish_reason: finish.reason }];
      return { ...envelope, choices, usage: usageOf(prompt.length, finish) };
    }
    const choice = (delta: object, finish_reason: string | null = null): object => ({
      index: 0,
      delta,
      logprobs: null,
      finish_reason,
    });
    const chunks = chunksOf(
      { ...envelope, object: "chat.completion.chunk" },
      body,
      prompt.length,
      events,
      (event, first) => {
        const opening = first ? [choice({ role: "assistant", content: "" })] : [];
        if (event.type === "finish") return [...opening, choice({}, event.reason)];
        return event.text ? [...opening, choice({ content: event.text })] : opening;
      },
    );
    return sendEvents(reply, chunks);
  });
}
