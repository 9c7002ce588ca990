import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { invalid } from "../../shared/errors.js";
import { MAX_TOP_LOGPROBS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { underGrammar } from "../text/grammar/constraint.js";
import { merge, startReplies } from "../text/reply.js";
import { type Part, partsOf } from "./completion-parts.js";
import { generationFields, refused } from "./fields.js";
import { chunksOf, nowSeconds, randomId, type Served, settingsOf, Usage } from "./generation.js";
import { sendJson } from "./json-reply.js";
import { list, tokenIds, tooMany } from "./lists.js";
import { completionLogprobs } from "./logprobs.js";
import { grammarField, grammarOf } from "./response-format.js";
import { sendEvents } from "./sse.js";
import { validate } from "./validate.js";

const DEFAULT_MAX_TOKENS = 16;
/** Prompts × n. */
const MAX_CHOICES = 256;

const promptIds = tokenIds({ min: 1 });
const promptField = z.preprocess(
  (input, context) => {
    const tooManyPrompts = Array.isArray(input) && typeof input[0] !== "number" && input.length > MAX_CHOICES;
    return tooManyPrompts ? tooMany(context, input, MAX_CHOICES) : input;
  },
  z.union(
    [
      z.string().transform((text) => [text]),
      promptIds.transform((ids) => [ids]),
      list(z.string(), { min: 1, max: MAX_CHOICES }),
      list(promptIds, { min: 1, max: MAX_CHOICES }),
    ],
    "expected text, token ids, or an array of either",
  ),
);

export const completionSchema = generationFields.extend({
  prompt: promptField,
  max_tokens: z.int().min(0).nullish(),
  best_of: z.int().min(1).nullish(),
  echo: z.boolean().nullish(),
  logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).nullish(),
  suffix: z.string().nullish(),
  grammar: grammarField,
  response_format: refused(
    "structured output needs /v1/chat/completions",
    (format) => z.object({ type: z.literal("text") }).safeParse(format).success,
  ),
});
type Body = z.infer<typeof completionSchema>;

function checkCombination({ prompt, n, best_of, echo, suffix }: Body): void {
  const refuse = (param: string, message: string): Error => invalid(message, { param, code: "invalid_value" });
  const choices = prompt.length * (n ?? 1);
  if (choices > MAX_CHOICES) throw refuse("prompt", `Prompts × n is ${choices}, and may be ${MAX_CHOICES} at most.`);
  if ((best_of ?? 1) > (n ?? 1)) throw refuse("best_of", "'best_of' above 'n' is not supported.");
  if (echo && suffix) throw refuse("echo", "'echo' cannot be used with 'suffix'.");
}

export function completionRoutes(app: FastifyInstance, served: Served): void {
  app.post("/v1/completions", async (request, reply) => {
    const signal = request.closed;
    const body = validate(completionSchema, request.body);
    checkCombination(body);
    const { defaults } = served;
    const stop = body.stop ?? [...defaults.stop, ...(defaults.completionStop ?? [])];
    const settings = settingsOf(
      served,
      { ...body, stop },
      body.max_tokens ?? defaults.maxTokens ?? DEFAULT_MAX_TOKENS,
      request.allowance,
    );
    const prompts: (readonly number[])[] = [];
    for (const prompt of body.prompt)
      prompts.push(await served.prompts.completion(prompt, settings.maxTokens, body.suffix ?? "", signal));
    const usage = new Usage(sum(prompts.map((ids) => ids.length)), settings.choices);
    request.usage = usage;

    const topLogprobs = body.logprobs ?? undefined;
    const echo = body.echo ?? false;
    const extraEndTokens = body.suffix ? served.prompts.fillEndTokens : [];
    const grammar = grammarOf(body);
    const ruled =
      grammar && (await underGrammar(served, grammar, prompts.length * settings.choices, signal, extraEndTokens));
    const replies = startReplies(
      served.engine,
      served.text,
      { ...settings, ...ruled, prompts, topLogprobs, echo, extraEndTokens, startsText: false },
      signal,
    );
    const parts = partsOf(
      {
        tokenizer: served.text.tokenizer,
        given: body.prompt,
        prompts,
        choices: settings.choices,
        echo,
        scoring: topLogprobs !== undefined,
        signal,
      },
      merge(replies),
      usage,
    );

    const envelope = { id: randomId("cmpl-"), object: "text_completion", created: nowSeconds(), model: served.name };
    const choiceOf = ({ index, text, tokens, finish }: Part): object => ({
      index,
      text,
      logprobs: topLogprobs === undefined ? null : completionLogprobs(served.text.tokenizer, tokens),
      finish_reason: finish,
    });
    if (body.stream) {
      const choices = (async function* () {
        for await (const part of parts) yield choiceOf(part);
      })();
      return sendEvents(reply, chunksOf(envelope, body, choices, usage));
    }
    const wholes = replies.map((_, index): Part => ({ index, text: "", tokens: [], finish: null }));
    for await (const { index, text, tokens, finish } of parts) {
      wholes[index].text += text;
      wholes[index].finish = finish;
      for (const token of tokens) wholes[index].tokens.push(token);
    }
    return sendJson(reply, { ...envelope, choices: wholes.map(choiceOf), usage });
  });
}
