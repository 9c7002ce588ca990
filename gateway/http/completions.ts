import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { invalid } from "../../shared/errors.js";
import { validate } from "./body.js";
import { generationFields, refused } from "./fields.js";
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

const DEFAULT_MAX_TOKENS = 16;

const tokenIds = z.array(z.int().min(0)).min(1);

const completionSchema = generationFields.extend({
  prompt: z.union(
    [
      z.string().transform((text) => [text]),
      tokenIds.transform((ids) => [ids]),
      z.array(z.string()).min(1),
      z.array(tokenIds).min(1),
    ],
    "expected text, token ids, or an array of either",
  ),
  max_tokens: z.int().min(0).nullish(),
  best_of: refused("only one choice is supported", (count) => count === 1),
  echo: refused("echo is not supported", (echo) => echo === false),
  logprobs: refused("logprobs are not supported"),
  suffix: refused("suffix is not supported", (suffix) => suffix === ""),
});

export function completionRoutes(app: FastifyInstance, served: Served): void {
  app.post("/v1/completions", async (request, reply) => {
    const signal = disconnectSignal(reply);
    const body = validate(completionSchema, request.body);
    checkModel(served, body.model);
    if (body.prompt.length > 1)
      throw invalid("Only one prompt per request is supported.", { param: "prompt", code: "unsupported_parameter" });
    served.engine.checkRoom();
    const maxTokens = body.max_tokens ?? served.defaults.maxTokens ?? DEFAULT_MAX_TOKENS;
    const prompt = await served.prompts.completion(body.prompt[0], maxTokens);
    const events = generate(served, body, { prompt, maxTokens, startsText: false }, signal);

    const envelope = { id: randomId("cmpl-"), object: "text_completion", created: nowSeconds(), model: served.name };
    const choice = (text: string, finish_reason: string | null): object => ({
      index: 0,
      text,
      logprobs: null,
      finish_reason,
    });
    if (!body.stream) {
      const { text, finish } = await wholeReply(events);
      return { ...envelope, choices: [choice(text, finish.reason)], usage: usageOf(prompt.length, finish) };
    }
    const chunks = chunksOf(envelope, body, prompt.length, events, (event) => {
      if (event.type === "finish") return [choice("", event.reason)];
      return event.text ? [choice(event.text, null)] : [];
    });
    return sendEvents(reply, chunks);
  });
}
