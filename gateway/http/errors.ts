// Every error leaves through here, in OpenAI's shape.
import type { FastifyReply } from "fastify";
import { type ErrorKind, messageOf, RingletError } from "../../shared/errors.js";

const STATUS: Record<ErrorKind, number> = {
  invalid: 400,
  unsupported: 400,
  precondition: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  too_large: 413,
  failed: 500,
  exhausted: 503,
  unavailable: 503,
};
const RETRY_AFTER_SECONDS = 2;

export interface ErrorBody {
  readonly error: { message: string; type: string; param: string | null; code: string | null };
}

export function describeError(error: unknown): { status: number; body: ErrorBody } {
  function described(status: number, message: string, code?: string, param?: string): ReturnType<typeof describeError> {
    // LiteLLM reads invalid_request_error as final, so a status worth retrying must not carry it.
    const type = status < 500 ? "invalid_request_error" : "server_error";
    return { status, body: { error: { message, type, param: param ?? null, code: code ?? null } } };
  }
  if (error instanceof RingletError) return described(STATUS[error.kind], error.message, error.code, error.param);
  const status = error instanceof Error && "statusCode" in error ? Number(error.statusCode) : 500;
  return status < 500 ? described(status, messageOf(error)) : described(500, "The server had an internal error.");
}

/** Notes the error for the request's log line, and logs a bug in full. */
export function recordError({ request, raw }: FastifyReply, error: unknown): void {
  if (raw.destroyed) return;
  const { status, body } = describeError(error);
  request.errorCode = body.error.code ?? body.error.type;
  if (status === 500 && !(error instanceof RingletError)) request.log.error({ err: error }, "internal error");
}

export function sendError(reply: FastifyReply, error: unknown): FastifyReply {
  const { status, body } = describeError(error);
  recordError(reply, error);
  if (status === 503) reply.header("retry-after", RETRY_AFTER_SECONDS);
  // A request that failed in the model would fail again.
  if (status === 500) reply.header("x-should-retry", "false");
  return reply.status(status).send(body);
}
