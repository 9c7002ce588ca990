// The routes that let an evaluator work without a tokenizer of its own.
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import type { Catalog } from "../models/catalog.js";
import { maskingOf } from "../tasks/masking.js";
import { spellOut } from "../text/detokenizer.js";
import { LazyList, sendJson } from "./json-reply.js";
import { tokenIds } from "./lists.js";
import { documented } from "./openapi.js";
import { requestedModel } from "./requested-model.js";
import { validate } from "./validate.js";

const MAX_TOKENS = 2 ** 18;

const model = z.string().nullish();
const tokenizeSchema = z.object({ model, prompt: z.string(), add_special_tokens: z.boolean().nullish() });
const detokenizeSchema = z.object({ model, tokens: tokenIds({ max: MAX_TOKENS }) });
const infoSchema = z.object({ model });

export function tokenizerRoutes(app: FastifyInstance, catalog: Catalog): void {
  app.post("/tokenize", documented("A text's token ids", { body: tokenizeSchema }), async (request, reply) => {
    const body = validate(tokenizeSchema, request.body);
    const { prompts, text } = requestedModel(catalog, request, body.model);
    const tokens = await prompts.encode(body.prompt, body.add_special_tokens ?? true, request.closed);
    return sendJson(reply, { tokens: new LazyList(tokens), count: tokens.length, max_model_len: text.contextTokens });
  });
  app.post("/detokenize", documented("The text of token ids", { body: detokenizeSchema }), async (request, reply) => {
    const body = validate(detokenizeSchema, request.body);
    const { tokenizer, vocabulary } = requestedModel(catalog, request, body.model).text;
    checkTokenIds(body.tokens, vocabulary, "tokens");
    const texts: string[] = [];
    for await (const pieces of spellOut(tokenizer, body.tokens, request.closed)) texts.push(pieces.join(""));
    return sendJson(reply, { prompt: texts.join("") });
  });
  app.get("/tokenizer_info", documented("Special tokens and the chat template", { query: infoSchema }), (request) => {
    const query = validate(infoSchema, request.query);
    const { text, checkpoint, capabilities } = requestedModel(catalog, request, query.model);
    const { specialTokens, chatTemplate, tokenizer } = text;
    const maskId = capabilities.includes("fill-mask") ? maskingOf(checkpoint.texts, tokenizer).maskId : undefined;
    const mask_token = maskId === undefined ? undefined : tokenizer.pieceOf(maskId);
    const { eos_token = null, bos_token = null, pad_token = null } = specialTokens;
    return { eos_token, bos_token, pad_token, mask_token, chat_template: chatTemplate ?? null };
  });
}
