// Log-probabilities in OpenAI's two shapes.
import { isUtf8 } from "node:buffer";
import { bytesOf } from "../../shared/floats.js";
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import type { Scored } from "../engine/job.js";
import { LazyList } from "./json-reply.js";

/** JSON has no -Infinity. */
const LEAST_LOGPROB = -9999;

function clamp(logprob: number): number {
  return Math.max(logprob, LEAST_LOGPROB);
}

/** A token that is part of a character is spelled as its bytes, so that such tokens stay distinct. */
function spellingOf(tokenizer: Tokenizer, id: number): string {
  const bytes = bytesOf(tokenizer.bytesOf(id));
  return isUtf8(bytes) ? bytes.toString() : `bytes:${bytes.toString("hex").replace(/../g, "\\x$&")}`;
}

export function chatLogprob(tokenizer: Tokenizer, { id, logprob, topTokens, topLogprobs }: Scored): object {
  const entry = (token: number, value: number): object => ({
    token: spellingOf(tokenizer, token),
    logprob: clamp(value),
    bytes: [...tokenizer.bytesOf(token)],
  });
  return { ...entry(id, logprob), top_logprobs: topTokens.map((token, rank) => entry(token, topLogprobs[rank])) };
}

/** `offset` is where it begins in its choice's text. The first token of a prompt has no score. */
export type TokenAtOffset = { readonly offset: number } & (Scored | { readonly id: number });

export function completionLogprobs(tokenizer: Tokenizer, tokens: readonly TokenAtOffset[]): object {
  function topOf({ id, logprob, topTokens, topLogprobs }: Scored): Record<string, number> {
    const top = new Map<string, number>();
    for (const [rank, token] of [...topTokens, id].entries()) {
      // Of two tokens with one spelling, the likelier is kept.
      const spelling = spellingOf(tokenizer, token);
      if (!top.has(spelling)) top.set(spelling, clamp(topLogprobs[rank] ?? logprob));
    }
    return Object.fromEntries(top);
  }
  return {
    tokens: new LazyList(tokens, ({ id }) => spellingOf(tokenizer, id)),
    token_logprobs: new LazyList(tokens, (token) => ("logprob" in token ? clamp(token.logprob) : null)),
    top_logprobs: new LazyList(tokens, (token) => ("logprob" in token ? topOf(token) : null)),
    text_offset: new LazyList(tokens, ({ offset }) => offset),
  };
}
