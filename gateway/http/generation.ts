// What the generating routes do alike, whatever their dialect.

import { randomInt } from "node:crypto";
import type { ServedModel } from "../models/served-model.js";
import type { Allowance } from "../text/memory-budget.js";
import type { Finish, ReplySettings } from "../text/reply.js";
import type { GenerationFields } from "./fields.js";

const ID_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

export function randomId(prefix: string): string {
  return prefix + Array.from({ length: 29 }, () => ID_ALPHABET[randomInt(ID_ALPHABET.length)]).join("");
}

export function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}

/** Adds up a request's replies. A prompt counts once, however many choices it has. */
export class Usage {
  completionTokens = 0;
  cachedTokens = 0;
  reasoningTokens = 0;

  constructor(
    readonly promptTokens: number,
    private readonly choices: number,
  ) {}

  add({ tokens, cachedTokens, reasoningTokens = 0 }: Finish, index: number): void {
    this.completionTokens += tokens;
    this.reasoningTokens += reasoningTokens;
    if (index % this.choices === 0) this.cachedTokens += cachedTokens;
  }

  toJSON(): object {
    return {
      prompt_tokens: this.promptTokens,
      completion_tokens: this.completionTokens,
      total_tokens: this.promptTokens + this.completionTokens,
      prompt_tokens_details: { cached_tokens: this.cachedTokens },
      ...(this.reasoningTokens > 0 && { completion_tokens_details: { reasoning_tokens: this.reasoningTokens } }),
    };
  }
}

/** Checks that the request can be served now, and fills in its defaults. */
export function settingsOf(
  served: ServedModel,
  body: Partial<GenerationFields>,
  maxTokens: number,
  allowance: Allowance,
): ReplySettings {
  served.queue.checkRoom();
  const fallback = served.defaults.sampling;
  return {
    maxTokens,
    allowance,
    owner: allowance,
    choices: body.n ?? 1,
    minTokens: body.min_tokens ?? 0,
    ignoreEos: body.ignore_eos ?? false,
    stop: typeof body.stop === "string" ? [body.stop] : (body.stop ?? served.defaults.stop),
    // SillyTavern sends -1 to mean random.
    seed: body.seed === -1 ? undefined : (body.seed ?? undefined),
    sampling: {
      temperature: body.temperature ?? fallback.temperature ?? 1,
      topP: body.top_p ?? fallback.top_p ?? 1,
      topK: Math.min(Math.max(0, body.top_k ?? fallback.top_k ?? 0), served.text.vocabulary),
      minP: body.min_p ?? fallback.min_p ?? 0,
      frequencyPenalty: body.frequency_penalty ?? fallback.frequency_penalty ?? 0,
      presencePenalty: body.presence_penalty ?? fallback.presence_penalty ?? 0,
      repetitionPenalty: body.repetition_penalty ?? fallback.repetition_penalty ?? 1,
      biases: body.logit_bias ?? [],
    },
  };
}

/** Wraps each choice as a chunk, and adds the usage chunk when it was asked for. */
export async function* chunksOf(
  envelope: object,
  body: GenerationFields,
  choices: AsyncIterable<object>,
  usage: Usage,
): AsyncGenerator<object> {
  const withUsage = body.stream_options?.include_usage;
  for await (const choice of choices) yield { ...envelope, choices: [choice], ...(withUsage && { usage: null }) };
  if (withUsage) yield { ...envelope, choices: [], usage };
}
