import type { FastifyInstance } from "fastify";
import { sum } from "../../../shared/sum.js";
import type { Catalog } from "../../models/catalog.js";
import { underGrammar } from "../../text/grammar/constraint.js";
import { merge, startReplies } from "../../text/reply.js";
import { chunksOf, nowSeconds, randomId, settingsOf, Usage } from "../generation.js";
import { sendJson } from "../json-reply.js";
import { completionLogprobs } from "../logprobs.js";
import { documented } from "../openapi.js";
import { requestedModel } from "../requested-model.js";
import { grammarOf } from "../response-format.js";
import { sendEvents } from "../sse.js";
import { validate } from "../validate.js";
import { type Part, partsOf } from "./parts.js";
import { checkCombination, completionSchema } from "./request.js";

const DEFAULT_MAX_TOKENS = 16;

export function completionRoutes(app: FastifyInstance, catalog: Catalog): void {
  const options = documented("A text completion", { body: completionSchema });
  app.post("/v1/completions", options, async (request, reply) => {
    const signal = request.closed;
    const body = validate(completionSchema, request.body);
    const served = requestedModel(catalog, request, body.model, "completion");
    checkCombination(body);
    const { defaults } = served;
    const stop = body.stop ?? [...defaults.stop, ...defaults.completionStop];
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
      served,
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
