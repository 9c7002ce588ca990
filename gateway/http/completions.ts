import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { invalid } from "../../shared/errors.js";
import { MAX_TOP_LOGPROBS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import type { Scored } from "../engine/sequence.js";
import { spellOut } from "../text/detokenizer.js";
import { type Indexed, merge, type ReplyEvent, startReplies } from "../text/reply.js";
import { validate } from "./body.js";
import { generationFields, refused } from "./fields.js";
import { chunksOf, closeSignal, nowSeconds, randomId, type Served, settingsOf, Usage } from "./generation.js";
import { completionLogprobs, type Placed } from "./logprobs.js";
import { sendEvents } from "./sse.js";

const DEFAULT_MAX_TOKENS = 16;
/** Prompts × n. */
const MAX_CHOICES = 256;
/** Tokens × alternatives in one response's log-probabilities. */
const MAX_SCORES = 2 ** 21;

const tokenIds = z.array(z.int().min(0)).min(1);

export const completionSchema = generationFields.extend({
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
  best_of: z.int().min(1).nullish(),
  echo: z.boolean().nullish(),
  logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).nullish(),
  suffix: z.string().nullish(),
  response_format: refused(
    "structured output needs /v1/chat/completions",
    (format) => z.object({ type: z.literal("text") }).safeParse(format).success,
  ),
});
type Body = z.infer<typeof completionSchema>;

/** Some of one choice: text, the tokens behind it, and at last why it ended. */
interface Part {
  readonly index: number;
  text: string;
  readonly tokens: Placed[];
  finish: string | null;
}

function checkCombination({ prompt, n, best_of, echo, suffix }: Body): void {
  const refuse = (param: string, message: string): Error => invalid(message, { param, code: "invalid_value" });
  const choices = prompt.length * (n ?? 1);
  if (choices > MAX_CHOICES) throw refuse("prompt", `Prompts × n is ${choices}, and may be ${MAX_CHOICES} at most.`);
  if ((best_of ?? 1) > (n ?? 1)) throw refuse("best_of", "'best_of' above 'n' is not supported.");
  if (echo && suffix) throw refuse("echo", "'echo' cannot be used with 'suffix'.");
}

function echoOf(
  { text }: Served,
  given: string | readonly number[],
  ids: readonly number[],
  scores: readonly Scored[],
): Pick<Part, "text" | "tokens"> {
  // A BOS that the tokenizer added is not in the text.
  const added =
    typeof given === "string" &&
    text.tokenizer.isSpecial(ids[0]) &&
    !given.startsWith(spellOut(text.tokenizer, [ids[0]]).join(""));
  const pieces = added ? ["", ...spellOut(text.tokenizer, ids.slice(1))] : spellOut(text.tokenizer, ids);
  let end = 0;
  const tokens = ids.map((id, index) => {
    end += pieces[index].length;
    return { ...scores[index - 1], id, offset: end - pieces[index].length };
  });
  return { tokens, text: typeof given === "string" ? given : pieces.join("") };
}

async function* partsOf(
  served: Served,
  body: Body,
  prompts: readonly (readonly number[])[],
  events: AsyncIterable<Indexed<ReplyEvent>>,
  usage: Usage,
): AsyncGenerator<Part> {
  const n = body.n ?? 1;
  const scoring = typeof body.logprobs === "number";
  const echoed: number[] = [];
  /** What each choice has not sent yet: tokens whose text is held back, and all of it while its echo is awaited. */
  const held = Array.from(
    { length: prompts.length * n },
    (_, index): Part => ({ index, text: "", tokens: [], finish: null }),
  );

  function* echo(promptIndex: number, scores: readonly Scored[]): Generator<Part> {
    const prompt = echoOf(served, body.prompt[promptIndex], prompts[promptIndex], scores);
    for (let index = promptIndex * n; index < (promptIndex + 1) * n; index++) {
      echoed[index] = prompt.text.length;
      yield { ...prompt, index, finish: null };
      yield* release(index);
    }
  }
  function* release(index: number): Generator<Part> {
    const { text, tokens, finish } = held[index];
    if ((body.echo && echoed[index] === undefined) || (text === "" && finish === null)) return;
    held[index] = { index, text: "", tokens: [], finish: null };
    const placed = tokens.map((token) => ({ ...token, offset: token.offset + (echoed[index] ?? 0) }));
    if (text !== "" || placed.length > 0) yield { index, text, tokens: placed, finish: null };
    if (finish) yield { index, text: "", tokens: [], finish };
  }

  if (body.echo && !scoring) for (const promptIndex of prompts.keys()) yield* echo(promptIndex, []);
  for await (const event of events) {
    const part = held[event.index];
    if (event.type === "scores") yield* echo(event.index / n, event.scores);
    else if (event.type === "text") {
      part.text += event.text;
      if (event.token) part.tokens.push(event.token);
    } else {
      part.finish = event.reason;
      usage.add(event, event.index);
    }
    yield* release(event.index);
  }
}

export function completionRoutes(app: FastifyInstance, served: Served): void {
  app.post("/v1/completions", async (request, reply) => {
    const signal = closeSignal(reply);
    const body = validate(completionSchema, request.body);
    checkCombination(body);
    const { defaults } = served;
    const stop = body.stop ?? [...defaults.stop, ...(defaults.completionStop ?? [])];
    const settings = settingsOf(served, { ...body, stop }, body.max_tokens ?? defaults.maxTokens ?? DEFAULT_MAX_TOKENS);
    const prompts: (readonly number[])[] = [];
    for (const prompt of body.prompt)
      prompts.push(await served.prompts.completion(prompt, settings.maxTokens, body.suffix ?? ""));
    const usage = new Usage(sum(prompts.map((ids) => ids.length)), settings.choices);
    request.usage = usage;

    const topLogprobs = body.logprobs ?? undefined;
    const scoresPrompts = topLogprobs !== undefined && body.echo === true;
    if (scoresPrompts && usage.promptTokens * settings.choices * (topLogprobs + 1) > MAX_SCORES) {
      throw invalid(`The prompts' log-probabilities would have over ${MAX_SCORES} entries; send fewer at once.`, {
        param: "logprobs",
      });
    }
    const extraEndTokens = body.suffix ? served.prompts.fillEndTokens : [];
    const replies = startReplies(
      served.engine,
      served.text,
      { ...settings, prompts, topLogprobs, scoresPrompts, extraEndTokens, startsText: false },
      signal,
    );
    const parts = partsOf(served, body, prompts, merge(replies), usage);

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
    return { ...envelope, choices: wholes.map(choiceOf), usage };
  });
}
