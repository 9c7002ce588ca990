import type { FastifyReply } from "fastify";
import { drained } from "../../shared/streams.js";
import { describeError } from "./errors.js";

const KEEP_ALIVE_MS = 15_000;
/** A client that reads nothing for this long is disconnected. */
const STALL_TIMEOUT_MS = 120_000;

/** Sends 200 and streams each value as an event. A failure becomes an error event, with no [DONE] after it. */
export async function sendEvents(reply: FastifyReply, events: AsyncIterable<object>): Promise<void> {
  const { raw } = reply.hijack();
  for (const [name, value] of Object.entries(reply.getHeaders())) if (value !== undefined) raw.setHeader(name, value);
  raw.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no" });
  raw.flushHeaders();
  const keepAlive = setInterval(() => raw.write(": keep-alive\n\n"), KEEP_ALIVE_MS);
  try {
    for await (const event of events) {
      keepAlive.refresh();
      if (raw.write(frame(event))) continue;
      const stall = setTimeout(() => raw.destroy(), STALL_TIMEOUT_MS);
      await drained(raw);
      clearTimeout(stall);
    }
    raw.end("data: [DONE]\n\n");
  } catch (error) {
    raw.end(frame(describeError(error).body));
  } finally {
    clearInterval(keepAlive);
  }
}

/** Some clients split lines on these three characters too, which JSON leaves bare. */
function frame(event: object): string {
  const json = JSON.stringify(event).replace(
    /[\u0085\u2028\u2029]/g,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `data: ${json}\n\n`;
}
