// The fields that Ollama's routes share.
import type { FastifyRequest } from "fastify";
import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import { MAX_PICTURES } from "../../../shared/pictures/limits.js";
import { MAX_TOP_LOGPROBS } from "../../../shared/step-limits.js";
import type { ServedModel } from "../../models/served-model.js";
import type { Chat } from "../../text/chat.js";
import type { Format } from "../../text/format-prompt.js";
import type { ReplySettings } from "../../text/reply.js";
import { pictureOfBase64 } from "../content.js";
import { generationFields, refused } from "../fields.js";
import { settingsOf } from "../generation.js";
import { jsonObject, list } from "../lists.js";
import { formatOf } from "../response-format.js";
import { effort, thinkingOf } from "../turn-fields.js";

const UNIT_MS: Readonly<Record<string, number>> = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const MAX_TIMER_MS = 2 ** 31 - 1;
const DURATION = /^[-+]?(?:\d+|(?:(?:\d+\.?\d*|\.\d+)(?:[nuµm]?s|m|h)){1,7})$/;

function durationMs(text: string): number {
  let total = 0;
  for (const [, amount, unit] of text.matchAll(/([\d.]+)([a-zµ]*)/g)) total += Number(amount) * UNIT_MS[unit || "s"];
  return text.startsWith("-") ? -total : total;
}

/** In milliseconds. A negative time is for ever, and so is one of over 24 days. */
export const keepAliveField = z
  .union(
    [
      z.number().transform((seconds) => 1000 * seconds),
      z.string().max(64).regex(DURATION, "Expected a time such as 10m or 1h30m").transform(durationMs),
    ],
    "expected seconds, or a time such as 10m",
  )
  .transform((timeMs) => (timeMs < 0 || timeMs > MAX_TIMER_MS ? Infinity : timeMs))
  .nullish();

/** The time counts from the end of the response. */
export function keepAlive({ deployment }: ServedModel, { closed }: FastifyRequest, timeMs?: number | null): void {
  if (typeof timeMs === "number") closed.addEventListener("abort", () => deployment.keepFor(timeMs));
}

const otherSampler = (off: number): z.ZodType =>
  refused("this sampler is not supported; use top_k, top_p or min_p", (value) => value === off);

/** The rest of Ollama's options say how to load a model, which is decided when it is served. */
const options = z.object({
  ...generationFields.pick({ temperature: true, top_p: true, top_k: true, min_p: true, seed: true, stop: true }).shape,
  ...generationFields.pick({ frequency_penalty: true, presence_penalty: true }).shape,
  repeat_penalty: generationFields.shape.repetition_penalty,
  repeat_last_n: z.int().nullish(),
  num_predict: z.int().nullish(),
  num_ctx: z.int().nullish(),
  mirostat: otherSampler(0),
  typical_p: otherSampler(1),
  tfs_z: otherSampler(1),
});

export const imagesField = list(z.string().transform(pictureOfBase64), { max: MAX_PICTURES }).nullish();

export const commonFields = z.object({
  model: z.string().nullish(),
  stream: z.boolean().nullish(),
  format: z.union([z.enum(["", "json"]), jsonObject], 'expected "json" or a schema').nullish(),
  think: z.union([z.boolean(), effort], "expected a boolean or a level").nullish(),
  options: options.nullish(),
  keep_alive: keepAliveField,
  logprobs: z.boolean().nullish(),
  top_logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).nullish(),
});
export type CommonFields = z.infer<typeof commonFields>;

export function replySettingsOf(served: ServedModel, body: CommonFields, { allowance }: FastifyRequest): ReplySettings {
  const { num_predict, repeat_penalty, repeat_last_n, ...sampling } = body.options ?? {};
  // 0 asks for the default, and a negative number for no limit.
  const limit = num_predict || (served.defaults.maxTokens ?? Infinity);
  const fields = { ...sampling, repetition_penalty: repeat_last_n === 0 ? 1 : repeat_penalty };
  return {
    ...settingsOf(served, fields, limit < 0 ? Infinity : limit, allowance),
    topLogprobs: body.logprobs ? (body.top_logprobs ?? 0) : undefined,
  };
}

export function replyFormatOf({ format }: CommonFields): Format | undefined {
  if (!format) return undefined;
  return format === "json"
    ? formatOf("json_object", {}, "format")
    : formatOf("json_schema", { schema: format }, "format");
}

export function thinkOf({ name, prompts }: ServedModel, { think }: CommonFields): Pick<Chat, "thinking" | "effort"> {
  const asked = typeof think === "boolean" ? { thinking: think } : thinkingOf(think);
  // Clients match these words, and ask again without `think`.
  if (asked.thinking && !prompts.template.reasoningFormat)
    throw invalid(`${quote(name)} does not support thinking`, { param: "think", code: "unsupported_parameter" });
  return asked;
}
