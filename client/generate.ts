// Asks for a text or a chat's reply, and reads it as it streams.
import { z } from "zod";
import { invalid } from "../shared/errors.js";
import type { GatewayHttp } from "./http.js";
import type { ApiInput } from "./messages.js";
import type { QueryOptions, Reply } from "./types.js";

const DEFAULT_TEXT_TOKENS = 256;

/** The gateway checks the ranges. */
export const queryOptionsSchema = z.strictObject({
  model: z.string().min(1).optional(),
  maxTokens: z.number().optional(),
  temperature: z.number().optional(),
  topP: z.number().optional(),
  topK: z.number().optional(),
  minP: z.number().optional(),
  repetitionPenalty: z.number().optional(),
  seed: z.number().optional(),
  stop: z.union([z.string(), z.array(z.string())]).optional(),
  session: z.string().optional(),
  signal: z.instanceof(AbortSignal).optional(),
});

const chunkSchema = z.object({
  choices: z.array(
    z.object({
      text: z.string().optional(),
      delta: z.object({ content: z.string().nullish() }).optional(),
      finish_reason: z.enum(["stop", "length"]).nullable(),
    }),
  ),
  usage: z
    .object({
      prompt_tokens: z.number(),
      completion_tokens: z.number(),
      prompt_tokens_details: z.object({ cached_tokens: z.number() }),
    })
    .nullish(),
});

function requestFor(input: ApiInput, options: QueryOptions): [string, object] {
  const { model, maxTokens, temperature, topP, topK, minP, repetitionPenalty, seed, stop } = options;
  const shared = {
    model,
    temperature,
    top_p: topP,
    top_k: topK,
    min_p: minP,
    repetition_penalty: repetitionPenalty,
    seed,
    stop,
    stream: true,
    stream_options: { include_usage: true },
  };
  return typeof input === "string"
    ? ["/v1/completions", { ...shared, prompt: input, max_tokens: maxTokens ?? DEFAULT_TEXT_TOKENS }]
    : ["/v1/chat/completions", { ...shared, messages: input, max_tokens: maxTokens }];
}

export async function* replyTo(
  http: GatewayHttp,
  input: ApiInput,
  options: QueryOptions,
  signal: AbortSignal,
): AsyncGenerator<string, Reply, undefined> {
  let text = "";
  let finishReason: Reply["finishReason"] | undefined;
  let total: z.infer<typeof chunkSchema>["usage"];
  for await (const { choices, usage } of http.events(...requestFor(input, options), chunkSchema, signal)) {
    const piece = choices[0]?.text ?? choices[0]?.delta?.content ?? "";
    finishReason = choices[0]?.finish_reason ?? finishReason;
    total = usage;
    text += piece;
    if (piece) yield piece;
  }
  if (!finishReason || !total) throw invalid(`the reply from ${http.url} lacks its finish reason or its usage`);
  return {
    text,
    finishReason,
    promptTokens: total.prompt_tokens,
    cachedTokens: total.prompt_tokens_details.cached_tokens,
    completionTokens: total.completion_tokens,
  };
}
