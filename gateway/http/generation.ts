// What the generating routes do alike, whatever their dialect.
import { randomInt } from "node:crypto";
import type { FastifyReply } from "fastify";
import { RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Engine } from "../engine/engine.js";
import type { RingMonitor } from "../ring/topology.js";
import type { Prompts } from "../text/prompts.js";
import { type Finish, type ReplyEvent, type ReplyRequest, startReply } from "../text/reply.js";
import type { TextModel } from "../text/text-model.js";
import type { GenerationFields } from "./fields.js";

const ID_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

/** What the routes serve. */
export interface Served {
  readonly name: string;
  /** The model as the hub or the folder names it. */
  readonly root: string;
  readonly text: TextModel;
  readonly prompts: Prompts;
  readonly engine: Engine;
  readonly monitor: RingMonitor;
  /** For requests that leave these fields out. */
  readonly defaults: { readonly maxTokens?: number; readonly stop: readonly string[] };
}

export interface Usage {
  readonly prompt_tokens: number;
  readonly completion_tokens: number;
  readonly total_tokens: number;
  readonly prompt_tokens_details: { readonly cached_tokens: number };
}

export function randomId(prefix: string): string {
  return prefix + Array.from({ length: 29 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
}

export function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}

export function usageOf(promptTokens: number, { tokens: completionTokens, cachedTokens }: Finish): Usage {
  return {
    prompt_tokens: promptTokens,
    completion_tokens: completionTokens,
    total_tokens: promptTokens + completionTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}

export function checkModel({ name }: Served, asked: string | null | undefined): void {
  if (!asked || asked === name) return;
  const message = `The model ${quote(asked)} does not exist. This server serves ${JSON.stringify(name)}.`;
  throw new RingletError("not_found", message, { param: "model", code: "model_not_found" });
}

/** Closing the connection is the only way in which a client cancels. */
export function disconnectSignal(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  const abort = (): void => controller.abort(new RingletError("invalid", "The client disconnected."));
  if (reply.raw.destroyed || reply.raw.socket?.destroyed) abort();
  else reply.raw.once("close", abort);
  return controller.signal;
}

export function generate(
  served: Served,
  body: GenerationFields,
  own: Pick<ReplyRequest, "prompt" | "maxTokens" | "startsText">,
  signal: AbortSignal,
): AsyncIterable<ReplyEvent> {
  const request: ReplyRequest = {
    ...own,
    minTokens: body.min_tokens ?? 0,
    ignoreEos: body.ignore_eos ?? false,
    stop: typeof body.stop === "string" ? [body.stop] : (body.stop ?? served.defaults.stop),
    // SillyTavern sends -1 to mean random.
    seed: body.seed === -1 ? undefined : (body.seed ?? undefined),
    sampling: {
      temperature: body.temperature ?? 1,
      topP: body.top_p ?? 1,
      topK: Math.min(Math.max(0, body.top_k ?? 0), served.text.vocabulary),
      minP: body.min_p ?? 0,
      frequencyPenalty: body.frequency_penalty ?? 0,
      presencePenalty: body.presence_penalty ?? 0,
      repetitionPenalty: body.repetition_penalty ?? 1,
      biases: Object.entries(body.logit_bias ?? {}).map(([token, bias]) => ({ token: Number(token), bias })),
    },
  };
  return startReply(served.engine, served.text, request, signal);
}

export async function wholeReply(events: AsyncIterable<ReplyEvent>): Promise<{ text: string; finish: Finish }> {
  let text = "";
  for await (const event of events) {
    if (event.type === "finish") return { text, finish: event };
    text += event.text;
  }
  throw new Error("the reply ended without a finish");
}

/** Wraps a dialect's choices as chunks, and adds the usage chunk when it was asked for. */
export async function* chunksOf(
  envelope: object,
  body: GenerationFields,
  promptTokens: number,
  events: AsyncIterable<ReplyEvent>,
  choicesFor: (event: ReplyEvent, first: boolean) => object[],
): AsyncGenerator<object> {
  const withUsage = body.stream_options?.include_usage;
  let first = true;
  for await (const event of events) {
    for (const choice of choicesFor(event, first))
      yield { ...envelope, choices: [choice], ...(withUsage && { usage: null }) };
    first = false;
    if (event.type === "finish" && withUsage) yield { ...envelope, choices: [], usage: usageOf(promptTokens, event) };
  }
}
