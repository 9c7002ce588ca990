// How each dialect words an error.
import { z } from "zod";
import { ContextOverflow } from "../text/context-overflow.js";

/** An error as a client may see it. */
export interface Failure {
  readonly status: number;
  readonly message: string;
  readonly code?: string;
  readonly param?: string;
  readonly cause: unknown;
}

export interface ErrorShape<Body = object> {
  readonly schema: z.ZodType<Body>;
  bodyOf(failure: Failure): Body;
}

function shape<Body>(schema: z.ZodType<Body>, bodyOf: (failure: Failure) => Body): ErrorShape<Body> {
  return { schema, bodyOf };
}

export const OPENAI_ERRORS = shape(
  z.object({
    error: z.object({
      message: z.string(),
      type: z.string(),
      param: z.string().nullable(),
      code: z.string().nullable(),
    }),
  }),
  ({ status, message, param, code }) => {
    // LiteLLM reads invalid_request_error as final, so a status worth retrying must not carry it.
    const type = status < 500 ? "invalid_request_error" : "server_error";
    return { error: { message, type, param: param ?? null, code: code ?? null } };
  },
);

const ANTHROPIC_TYPES: Readonly<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  500: "api_error",
  503: "overloaded_error",
};

export const ANTHROPIC_ERRORS = shape(
  z.object({ type: z.literal("error"), error: z.object({ type: z.string(), message: z.string() }) }),
  ({ status, message, cause }) => ({
    type: "error" as const,
    error: {
      type: ANTHROPIC_TYPES[status] ?? "invalid_request_error",
      // Agents compact the conversation when they read this. The reply needs one token of the context.
      message:
        cause instanceof ContextOverflow
          ? `prompt is too long: ${cause.promptTokens} tokens > ${cause.contextTokens - 1} maximum`
          : message,
    },
  }),
);

export const OLLAMA_ERRORS = shape(z.object({ error: z.string() }), ({ message }) => ({ error: message }));

/** By the path, so that it holds for routes that do not exist, and for requests that are refused before their route. */
export function errorShapeAt(url: string): ErrorShape {
  if (/^\/+v1\/+messages\b/.test(url)) return ANTHROPIC_ERRORS;
  return /^\/+api\//.test(url) ? OLLAMA_ERRORS : OPENAI_ERRORS;
}
