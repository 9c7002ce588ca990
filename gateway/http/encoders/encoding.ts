// What the routes of embedders, rerankers and classifiers do alike.
import type { FastifyRequest, RouteShorthandOptions } from "fastify";
import { z } from "zod";
import { MIB } from "../../../shared/format.js";
import type { ServedModel } from "../../models/served-model.js";
import { Encoder } from "../../tasks/encoder.js";
import { refused } from "../fields.js";
import { Usage } from "../generation.js";
import { documented } from "../openapi.js";

export const MAX_INPUTS = 2048;
/** That many inputs of 512 tokens each, at 16 bytes a token. */
const MAX_BODY_BYTES = 16 * MIB;

const keepsBeginning = refused("only the end of a text can be cut off", (side) => /^right$/i.test(String(side)));

/** Other servers' ways to ask that long inputs be cut. */
export const truncationFields = {
  truncate: z
    .union(
      [z.boolean(), z.enum(["END", "NONE"]).transform((side) => side === "END")],
      'expected a boolean, "END" or "NONE"',
    )
    .nullish(),
  /** vLLM's: -1 is all that the model can read. */
  truncate_prompt_tokens: z
    .int()
    .refine((tokens) => tokens === -1 || tokens > 0, "expected a number of tokens, or -1 for the model's limit")
    .nullish(),
  truncation_direction: keepsBeginning,
  truncation_side: keepsBeginning,
};

/** The length that `truncate_prompt_tokens` asks for, if it is given. */
export function truncatedLength(asked: number | null | undefined, { contextTokens }: Encoder): number | undefined {
  if (!asked) return undefined;
  return asked === -1 ? contextTokens : Math.min(asked, contextTokens);
}

/** For a route that takes a batch of texts. */
export function batchRoute(
  summary: string,
  schemas: { readonly body: z.ZodObject; readonly query?: z.ZodObject },
): RouteShorthandOptions {
  return { config: { ...documented(summary, schemas).config, maxBodyBytes: MAX_BODY_BYTES } };
}

/** Checks that the request can be served now, before any of it is tokenized. */
export function encoderFor({ checkpoint, text, queue }: ServedModel, request: FastifyRequest): Encoder {
  queue.checkRoom();
  return new Encoder({
    spec: checkpoint.spec,
    text,
    queue,
    signal: request.closed,
    allowance: request.allowance,
    onTokens(tokens) {
      request.usage = new Usage(tokens, 1);
    },
  });
}

export function usageOf({ tokens }: Encoder): object {
  return { prompt_tokens: tokens, total_tokens: tokens };
}
