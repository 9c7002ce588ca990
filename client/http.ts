// Calls to a gateway's HTTP API, with its errors turned back into Ringlet's.
import { isIPv6 } from "node:net";
import { createParser } from "eventsource-parser";
import { Agent, type buildConnector, type Dispatcher, errors, request } from "undici";
import { z } from "zod";
import { DEFAULTS } from "../local/defaults.js";
import { codeOf, type ErrorKind, invalid, messageOf, parseJsonAs, RingletError } from "../shared/errors.js";
import { MIB, quote } from "../shared/format.js";
import { formatAddress } from "../shared/wire/address.js";

/** A gateway that streams sends something every 15 s, however slow its ring is. */
const STREAM_SILENCE_MS = 60_000;
const CALL_SILENCE_MS = 10_000;
/** For a call that waits on a download or on other requests. TCP keep-alives still notice a machine that has gone. */
export const NO_TIMEOUT = 0;
const MAX_RESPONSE_BYTES = 256 * MIB;

const KINDS: Readonly<Record<number, ErrorKind>> = {
  400: "invalid",
  401: "unauthorized",
  403: "forbidden",
  404: "not_found",
  413: "too_large",
  503: "unavailable",
};

const failureSchema = z.object({
  error: z.object({ message: z.string(), param: z.string().nullish(), code: z.string().nullish() }),
});

function errorOf(kind: ErrorKind, { error }: z.infer<typeof failureSchema>): RingletError {
  return new RingletError(kind, error.message, { param: error.param ?? undefined, code: error.code ?? undefined });
}

/** Takes an OpenAI base URL too, or one of its routes, or an address with no scheme. */
function baseOf(given: string): string {
  const url = given.trim();
  const address = isIPv6(url) ? formatAddress({ host: url, port: DEFAULTS.port }) : url;
  const whole = url.includes("://") ? url : `http://${address}`;
  const parsed = URL.canParse(whole) ? new URL(whole) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol)) throw invalid(`${quote(given)} is not an http or https URL`);
  return (
    parsed.origin +
    parsed.pathname.replace(/(\/v1(\/(chat\/completions|completions|responses|models|embeddings|rerank))?)?\/*$/, "")
  );
}

function describeFailure(url: string, error: unknown): string {
  const code = String(codeOf(error));
  if (code === "ECONNREFUSED")
    return `nothing is listening at ${url}; start a gateway with "ringlet serve", or give its URL`;
  if (code === "ERR_SSL_WRONG_VERSION_NUMBER")
    return `${url} does not speak TLS; a gateway's own URL begins with http://`;
  if (error instanceof errors.HTTPParserError)
    return `${url} does not speak HTTP; give the gateway's API port, not its ring port`;
  return `the connection to ${url} failed: ${messageOf(error)}`;
}

/** A POST on behalf of one of a client's calls, which adds the call's model and signal. */
export type Post = <T>(path: string, body: object, schema: z.ZodType<T>) => Promise<T>;

interface RequestInit {
  readonly method: "GET" | "POST";
  readonly body?: string;
  readonly signal?: AbortSignal;
}

export class GatewayHttp {
  readonly url: string;
  private readonly agent: Agent;

  /** `connect` replaces the network. */
  constructor(
    url: string,
    private readonly apiKey?: string,
    connect?: buildConnector.connector,
  ) {
    this.url = baseOf(url);
    this.agent = new Agent({ connect, maxResponseSize: MAX_RESPONSE_BYTES });
  }

  call<T>(method: "GET" | "POST", path: string, schema: z.ZodType<T>, signal?: AbortSignal): Promise<T> {
    return this.answer(path, CALL_SILENCE_MS, { method, signal }, schema);
  }

  /** For work that may take a while. */
  post<T>(
    path: string,
    body: object,
    schema: z.ZodType<T>,
    silenceMs = STREAM_SILENCE_MS,
    signal?: AbortSignal,
  ): Promise<T> {
    return this.answer(path, silenceMs, { method: "POST", body: JSON.stringify(body), signal }, schema);
  }

  /** Throws if the stream carries an error, or ends without its closing mark. */
  async *events<T>(
    path: string,
    body: object,
    schema: z.ZodType<T>,
    signal: AbortSignal,
    silenceMs = STREAM_SILENCE_MS,
  ): AsyncGenerator<T> {
    const eventSchema = z.union([
      failureSchema.transform((failure) => ({ failure })),
      schema.transform((value) => ({ value })),
    ]);
    const frames: string[] = [];
    const parser = createParser({ onEvent: ({ data }) => frames.push(data) });
    const decoder = new TextDecoder();
    let complete = false;
    try {
      const init = { method: "POST", body: JSON.stringify(body), signal } as const;
      for await (const bytes of await this.send(path, silenceMs, init)) {
        parser.feed(decoder.decode(bytes, { stream: true }));
        for (const frame of frames.splice(0)) {
          signal.throwIfAborted();
          complete = frame === "[DONE]";
          if (complete) continue;
          const event = parseJsonAs(eventSchema, frame, `an event from ${this.url}`);
          if ("failure" in event) throw errorOf("failed", event.failure);
          yield event.value;
        }
      }
      if (!complete) throw new Error("the reply was cut short");
    } catch (error) {
      throw this.explain(error, signal);
    }
  }

  close(): Promise<void> {
    return this.agent.destroy();
  }

  private async answer<T>(path: string, silenceMs: number, init: RequestInit, schema: z.ZodType<T>): Promise<T> {
    try {
      const response = await this.send(path, silenceMs, init);
      return parseJsonAs(schema, await response.text(), `the answer from ${this.url}`);
    } catch (error) {
      throw this.explain(error, init.signal);
    }
  }

  private async send(path: string, silenceMs: number, init: RequestInit): Promise<Dispatcher.ResponseData["body"]> {
    const { statusCode, body } = await request(this.url + path, {
      ...init,
      dispatcher: this.agent,
      headers: this.apiKey === undefined ? {} : { authorization: `Bearer ${this.apiKey.trim()}` },
      headersTimeout: silenceMs,
      bodyTimeout: silenceMs,
    });
    if (statusCode < 300) return body;
    const failure = failureSchema.safeParse(await body.json().catch(() => undefined)).data;
    const kind = KINDS[statusCode] ?? "failed";
    if (failure && kind === "unauthorized") {
      const problem = this.apiKey === undefined ? "needs an API key" : "has another API key";
      throw new RingletError(
        kind,
        `the gateway at ${this.url} ${problem}; give it as --api-key, or apiKey in the library`,
        { code: "invalid_api_key" },
      );
    }
    if (failure?.error.code === "unknown_url")
      throw new RingletError(kind, `${this.url} is not a gateway's URL: ${failure.error.message}`, {
        code: "unknown_url",
      });
    if (failure) throw errorOf(kind, failure);
    throw new RingletError(kind, `${this.url} answered HTTP ${statusCode}, and not as a Ringlet gateway would`);
  }

  private explain(error: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    if (error instanceof RingletError) return error;
    return new RingletError("unavailable", describeFailure(this.url, error), {
      code: "connection_failed",
      cause: error,
    });
  }
}
