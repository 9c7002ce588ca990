// The one client, whether its gateway is across a network or in this process.
import { z } from "zod";
import { invalid, parseAs, RingletError } from "../shared/errors.js";
import type { ModelCard } from "../shared/model-view.js";
import type { GatewayHttp } from "./http.js";
import { infoOf, readModelCards } from "./models.js";
import { Sessions } from "./sessions.js";
import type { Client, Input, QueryOptions, Reply } from "./types.js";

const DEFAULT_TEXT_TOKENS = 256;

const messagesSchema = z.array(
  z.object({ role: z.enum(["system", "user", "assistant"]), content: z.string() }),
  "expected a string or an array of messages",
);

const sessionOptionsSchema = z.strictObject({ model: z.string().min(1).optional() });

/** The gateway checks the ranges. */
const optionsSchema = z.strictObject({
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

function requestFor(input: Input, options: QueryOptions): [string, object] {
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

async function* replyTo(
  http: GatewayHttp,
  input: Input,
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

interface ClientSettings {
  /** Sent with calls that name no model. Without it, they follow the gateway's default. */
  readonly defaultModel?: string;
  /** Frees whatever stands behind the gateway's API. */
  readonly release?: () => Promise<void>;
}

export function createClient(card: ModelCard, http: GatewayHttp, { defaultModel, release }: ClientSettings): Client {
  const sessions = new Sessions();
  const calls = new Set<AbortController>();
  const terminated = (): Error =>
    new RingletError("precondition", "this client was terminated", { code: "terminated" });
  let termination: Promise<void> | undefined;

  function checkAlive(): void {
    if (termination) throw terminated();
  }

  async function* stream(given: Input, givenOptions: QueryOptions = {}): AsyncGenerator<string, Reply, undefined> {
    checkAlive();
    const input = typeof given === "string" ? given : parseAs(messagesSchema, given, "the input");
    const { session, signal, ...options } = parseAs(optionsSchema, givenOptions, "the options object");
    signal?.throwIfAborted();
    const call = new AbortController();
    const turn = session === undefined ? undefined : sessions.begin(session, input, call);
    const abort = (): void => call.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    calls.add(call);
    try {
      const model = options.model ?? turn?.model ?? defaultModel;
      const reply = yield* replyTo(http, turn?.input ?? input, { ...options, model }, call.signal);
      call.signal.throwIfAborted();
      turn?.commit(reply.text);
      return reply;
    } finally {
      signal?.removeEventListener("abort", abort);
      calls.delete(call);
      call.abort();
    }
  }

  return {
    model: card.id,
    recommendedSampling: infoOf(card).recommendedSampling,
    async listModels() {
      checkAlive();
      const call = new AbortController();
      calls.add(call);
      return (await readModelCards(http, call.signal).finally(() => calls.delete(call))).map(infoOf);
    },
    stream,
    async query(input, options) {
      const pieces = stream(input, options);
      let next = await pieces.next();
      while (!next.done) next = await pieces.next();
      return next.value;
    },
    async createSession(id, options = {}) {
      checkAlive();
      return sessions.create(id, parseAs(sessionOptionsSchema, options, "the options object").model);
    },
    async destroySession(id) {
      checkAlive();
      sessions.destroy(id);
    },
    terminate() {
      for (const call of calls) call.abort(terminated());
      sessions.clear();
      termination ??= http.close().then(release);
      return termination;
    },
  };
}
