// The routes that let an evaluator work without a tokenizer of its own.
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import { spellOut } from "../text/detokenizer.js";
import { checkModel, type Served } from "./generation.js";
import { LazyList, sendJson } from "./json-reply.js";
import { tokenIds } from "./lists.js";
import { validate } from "./validate.js";

const MAX_TOKENS = 2 ** 18;

const model = z.string().nullish();
export const tokenizeSchema = z.object({ model, prompt: z.string(), add_special_tokens: z.boolean().nullish() });
export const detokenizeSchema = z.object({ model, tokens: tokenIds({ max: MAX_TOKENS }) });

export function tokenizerRoutes(app: FastifyInstance, served: Served): void {
  const { tokenizer, specialTokens, chatTemplate, contextTokens, vocabulary } = served.text;

  app.post("/tokenize", async (request, reply) => {
    const body = validate(tokenizeSchema, request.body);
    checkModel(served, body.model);
    const tokens = await served.prompts.encode(body.prompt, body.add_special_tokens ?? true, request.closed);
    return sendJson(reply, { tokens: new LazyList(tokens), count: tokens.length, max_model_len: contextTokens });
  });
  app.post("/detokenize", async (request, reply) => {
    const body = validate(detokenizeSchema, request.body);
    checkModel(served, body.model);
    checkTokenIds(body.tokens, vocabulary, "tokens");
    const texts: string[] = [];
    for await (const pieces of spellOut(tokenizer, body.tokens, request.closed)) texts.push(pieces.join(""));
    return sendJson(reply, { prompt: texts.join("") });
  });
  app.get("/tokenizer_info", () => {
    const { eos_token = null, bos_token = null, pad_token = null } = specialTokens;
    return { eos_token, bos_token, pad_token, chat_template: chatTemplate ?? null };
  });
}
