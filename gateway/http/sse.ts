// Streams a reply as server-sent events, or in any other framing.
import type { FastifyReply } from "fastify";
import { OPENAI_ERRORS } from "./error-shapes.js";
import { failureOf, recordError } from "./errors.js";
import { Output } from "./output.js";

const KEEP_ALIVE_MS = 15_000;

/** How a dialect writes its events, and the two ways in which its stream ends. */
export interface Framing<Event> {
  /** Default: server-sent events. */
  readonly contentType?: string;
  readonly event: (event: Event) => string;
  /** Is sent while nothing else is, as during a long prefill. */
  readonly keepAlive: () => string;
  readonly end: string;
  readonly failure: (error: unknown) => string;
}

const CHUNKS: Framing<object> = {
  event: dataFrame,
  keepAlive: () => ": keep-alive\n\n",
  end: "data: [DONE]\n\n",
  failure: (error) => dataFrame(OPENAI_ERRORS.bodyOf(failureOf(error))),
};

/** Sends 200 and streams each value as an event. */
export async function sendEvents<Event extends object>(
  reply: FastifyReply,
  events: AsyncIterable<Event>,
  framing: Framing<Event> = CHUNKS,
): Promise<void> {
  const { contentType = "text/event-stream" } = framing;
  const output = new Output(reply, {
    "content-type": contentType,
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
  });
  const { raw } = output;
  const keepAlive = setInterval(() => raw.write(framing.keepAlive()), KEEP_ALIVE_MS);
  try {
    for await (const event of events) {
      keepAlive.refresh();
      if (!(await output.write(framing.event(event)))) return;
    }
    raw.end(framing.end);
  } catch (error) {
    recordError(reply, error);
    raw.end(framing.failure(error));
  } finally {
    clearInterval(keepAlive);
  }
}

/** Some clients split lines on these three characters too, which JSON leaves bare. */
export function onOneLine(json: string): string {
  return json.replace(/[\u0085\u2028\u2029]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function dataFrame(event: object): string {
  return `data: ${onOneLine(JSON.stringify(event))}\n\n`;
}

export function namedFrame<Event extends { readonly type: string }>(event: Event): string {
  return `event: ${event.type}\n${dataFrame(event)}`;
}
