// Every error leaves through here, in the shape of its request's dialect.
import type { FastifyReply } from "fastify";
import { type ErrorKind, messageOf, RingletError } from "../../shared/errors.js";
import { errorShapeAt, type Failure, OPENAI_ERRORS } from "./error-shapes.js";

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

export function failureOf(cause: unknown): Failure {
  if (cause instanceof RingletError) {
    const { kind, message, code, param } = cause;
    return { status: STATUS[kind], message, code, param, cause };
  }
  const status = cause instanceof Error && "statusCode" in cause ? Number(cause.statusCode) : 500;
  if (status < 500) return { status, message: messageOf(cause), cause };
  return { status: 500, message: "The server had an internal error.", cause };
}

/** Notes the error for the request's log line, and logs a bug in full. */
export function recordError({ request, raw }: FastifyReply, error: unknown): void {
  if (raw.destroyed) return;
  const failure = failureOf(error);
  request.errorCode = failure.code ?? OPENAI_ERRORS.bodyOf(failure).error.type;
  if (failure.status === 500 && !(error instanceof RingletError)) request.log.error({ err: error }, "internal error");
}

export function sendError(reply: FastifyReply, error: unknown): FastifyReply {
  const failure = failureOf(error);
  const { status } = failure;
  recordError(reply, error);
  if (status === 503) reply.header("retry-after", RETRY_AFTER_SECONDS);
  // A request that failed in the model would fail again.
  if (status === 500) reply.header("x-should-retry", "false");
  return reply.status(status).send(errorShapeAt(reply.request.url).bodyOf(failure));
}
