// Promises and Ringlet's errors, over grpc-js's callbacks and statuses.
import {
  type CallOptions,
  type handleUnaryCall,
  Metadata,
  type ServerUnaryCall,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import type { ObjectReadable } from "@grpc/grpc-js/build/src/object-stream.js";
import { codeOf, type ErrorKind, messageOf, RingletError } from "../errors.js";

const STATUS_OF_KIND: ReadonlyArray<readonly [ErrorKind, status]> = [
  ["invalid", status.INVALID_ARGUMENT],
  ["unauthorized", status.UNAUTHENTICATED],
  ["forbidden", status.PERMISSION_DENIED],
  ["not_found", status.NOT_FOUND],
  ["precondition", status.FAILED_PRECONDITION],
  ["unsupported", status.UNIMPLEMENTED],
  ["exhausted", status.RESOURCE_EXHAUSTED],
  ["unavailable", status.UNAVAILABLE],
];

export function toStatus(error: unknown): { code: status; details: string } {
  const match = STATUS_OF_KIND.find(([kind]) => error instanceof RingletError && error.kind === kind);
  return { code: match?.[1] ?? status.INTERNAL, details: messageOf(error) };
}

export function fromStatus(error: unknown): RingletError {
  if (error instanceof RingletError) return error;
  const kind = STATUS_OF_KIND.find(([, code]) => code === codeOf(error))?.[0] ?? "failed";
  const details = error instanceof Error && "details" in error ? String(error.details) : messageOf(error);
  return new RingletError(kind, details, { cause: error });
}

/** The signal fires when the caller goes away. */
export function unary<Request, Response>(
  handle: (
    request: Request,
    signal: AbortSignal,
    call: ServerUnaryCall<Request, Response>,
  ) => Response | Promise<Response>,
): handleUnaryCall<Request, Response> {
  return async (call, reply) => {
    const cancelled = new AbortController();
    call.once("cancelled", () => cancelled.abort());
    try {
      reply(null, await handle(call.request, cancelled.signal, call));
    } catch (error) {
      reply(toStatus(error));
    }
  };
}

/** The arguments that give a call a time limit. */
export function within(timeoutMs: number): [Metadata, CallOptions] {
  return [new Metadata(), { deadline: Date.now() + timeoutMs }];
}

/** Makes a unary call, and cancels it when `signal` fires. If that has already fired, no call is made. */
export function ask<Response>(
  start: (done: (error: ServiceError | null, response: Response) => void) => { cancel(): void },
  signal?: AbortSignal,
): Promise<Response> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = (): void => call.cancel();
    const call = start((error, response) => {
      signal?.removeEventListener("abort", cancel);
      if (error) reject(fromStatus(error));
      else resolve(response);
    });
    signal?.addEventListener("abort", cancel);
  });
}

/** A stream's messages. Unlike the stream's own iterator, leaving the loop keeps the call open for a status. */
export function messagesOf<T>(stream: ObjectReadable<T>): AsyncIterable<T> {
  return stream.iterator({ destroyOnReturn: false });
}
