import JSON5 from "json5";
import type { z } from "zod";

/** What went wrong, as a caller needs to know it. HTTP and gRPC each map these to statuses in one place. */
export type ErrorKind =
  | "invalid"
  | "unauthorized"
  | "forbidden"
  | "not_found"
  | "too_large"
  | "precondition"
  | "unsupported"
  | "exhausted"
  | "unavailable"
  | "failed";

export interface ErrorDetail {
  /** The request field at fault. */
  readonly param?: string;
  /** An OpenAI error code. */
  readonly code?: string;
  readonly cause?: unknown;
}

/** An error whose message is fit to show to a user. */
export class RingletError extends Error {
  override readonly name = "RingletError";
  readonly param: string | undefined;
  readonly code: string | undefined;

  constructor(
    readonly kind: ErrorKind,
    message: string,
    detail: ErrorDetail = {},
  ) {
    super(message, { cause: detail.cause });
    this.param = detail.param;
    this.code = detail.code;
  }
}

export function invalid(message: string, detail?: ErrorDetail): RingletError {
  return new RingletError("invalid", message, detail);
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error, such as ENOENT. */
export function codeOf(error: unknown): unknown {
  return error instanceof Error && "code" in error ? error.code : undefined;
}

/** Checks `value` against a schema; the error names `what` and the first field at fault. */
export function parseAs<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  throw invalid(`${what} is malformed: ${path.length > 0 ? `${path.join(".")}: ` : ""}${message}`);
}

export function parseJsonAs<T>(
  schema: z.ZodType<T>,
  text: string,
  what: string,
  parse: (text: string) => unknown = JSON.parse,
): T {
  let value: unknown;
  try {
    value = parse(text);
  } catch {
    throw invalid(`${what} is not valid JSON`);
  }
  return parseAs(schema, value, what);
}

/** JSON5 takes a quarter of a second over the index of a large model's tensors, so it reads only what JSON cannot. */
function parsePythonJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return JSON5.parse(text);
  }
}

/** For a model's configuration files: Python writes `Infinity` and `NaN`, which JSON lacks. */
export function parsePythonJsonAs<T>(schema: z.ZodType<T>, text: string, what: string): T {
  return parseJsonAs(schema, text, what, parsePythonJson);
}
