// How large a request's replies can become, worked out before any is generated.
import { invalid } from "../../shared/errors.js";
import { formatBytes, MIB } from "../../shared/format.js";
import { sum } from "../../shared/sum.js";

const MAX_REPLY_BYTES = 256 * MIB;
/** What a token costs, in memory or as JSON, whichever is more: alone, with its log-probability, and for each alternative. */
const TOKEN_BYTES = 64;
const LOGPROB_BYTES = 256;
const ALTERNATIVE_BYTES = 64;

export interface ReplyShape {
  readonly prompts: readonly (readonly number[])[];
  readonly choices: number;
  /** Infinity when the client set no limit. */
  readonly maxTokens: number;
  readonly topLogprobs?: number;
  /** Each reply begins with its prompt. */
  readonly echo?: boolean;
}

/** `maxTokens` is the client's own limit or, where it set none, the most that fits in `roomBytes`. */
export function sizeReplies(
  shape: ReplyShape,
  contextTokens: number,
  roomBytes = Infinity,
): { maxTokens: number; bytes: number } {
  const { prompts, choices, topLogprobs, echo } = shape;
  const tokenBytes = TOKEN_BYTES + (topLogprobs === undefined ? 0 : LOGPROB_BYTES + topLogprobs * ALTERNATIVE_BYTES);
  const allowedTokens = Math.floor(MAX_REPLY_BYTES / tokenBytes);
  const maxTokens = Number.isFinite(shape.maxTokens)
    ? shape.maxTokens
    : Math.max(1, Math.floor(Math.min(allowedTokens, roomBytes / tokenBytes) / (prompts.length * choices)));
  const lengths = prompts.map(({ length }) => (echo ? length : 0) + Math.min(maxTokens, contextTokens - length));
  const tokens = choices * sum(lengths);
  if (tokens <= allowedTokens) return { maxTokens, bytes: tokens * tokenBytes };

  const scored = topLogprobs === undefined ? "" : ` with log-probabilities and ${topLogprobs} alternatives`;
  const message =
    `The replies could come to ${tokens} tokens, and one request may have ${allowedTokens}${scored} ` +
    `(${formatBytes(MAX_REPLY_BYTES)}). Ask for fewer choices, tokens or alternatives at once.`;
  throw invalid(message, {
    param: echo && topLogprobs !== undefined ? "logprobs" : "max_tokens",
    code: "reply_too_large",
  });
}
