import type { FastifyReply } from "fastify";
import { describeError, recordError } from "./errors.js";
import { Output } from "./output.js";

const KEEP_ALIVE_MS = 15_000;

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
  const headers = { "content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no" };
  const output = new Output(reply, headers);
  const { raw } = output;
  const keepAlive = setInterval(() => raw.write(": keep-alive\n\n"), KEEP_ALIVE_MS);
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
export function dataFrame(event: object): string {
  const json = JSON.stringify(event).replace(
    /[\u0085\u2028\u2029]/g,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `data: ${json}\n\n`;
}
