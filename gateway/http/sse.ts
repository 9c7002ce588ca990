import type { FastifyReply } from "fastify";
import { drained } from "../../shared/streams.js";
import { describeError, recordError } from "./errors.js";

const KEEP_ALIVE_MS = 15_000;
/** A client that reads nothing for this long is disconnected. */
const STALL_TIMEOUT_MS = 120_000;

/** How a dialect writes its events, and the two ways in which its stream ends. */
export interface Framing<Event> {
  readonly event: (event: Event) => string;
  readonly end: string;
  readonly failure: (error: unknown) => string;
}

const CHUNKS: Framing<object> = {
  event: dataFrame,
  end: "data: [DONE]\n\n",
  failure: (error) => dataFrame(describeError(error).body),
};

/** Sends 200 and streams each value as an event. */
export async function sendEvents<Event extends object>(
  reply: FastifyReply,
  events: AsyncIterable<Event>,
  framing: Framing<Event> = CHUNKS,
): Promise<void> {
  const { raw } = reply.hijack();
  for (const [name, value] of Object.entries(reply.getHeaders())) if (value !== undefined) raw.setHeader(name, value);
  raw.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no" });
  raw.flushHeaders();
  const keepAlive = setInterval(() => raw.write(": keep-alive\n\n"), KEEP_ALIVE_MS);
  try {
    for await (const event of events) {
      keepAlive.refresh();
      if (raw.write(framing.event(event))) continue;
      const stall = setTimeout(() => raw.destroy(), STALL_TIMEOUT_MS);
      await drained(raw);
      clearTimeout(stall);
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
export function dataFrame(event: object): string {
  const json = JSON.stringify(event).replace(
    /[\u0085\u2028\u2029]/g,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `data: ${json}\n\n`;
}
