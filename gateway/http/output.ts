// Writes a response of any size in parts, at its client's pace, and without holding the event loop.
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";
import { drained } from "../../shared/streams.js";
import { ownTurn } from "../event-loop.js";

/** A client that reads nothing for this long is disconnected. */
const STALL_TIMEOUT_MS = 120_000;
/** A response that has written this much in one iteration of the event loop waits for another turn. */
const BURST_CHARACTERS = 32_768;

export class Output {
  readonly raw: ServerResponse;
  private burstCharacters = 0;

  /** Takes the response over from Fastify, and sends 200. */
  constructor(reply: FastifyReply, headers: OutgoingHttpHeaders) {
    const { raw } = reply.hijack();
    for (const [name, value] of Object.entries(reply.getHeaders())) if (value !== undefined) raw.setHeader(name, value);
    raw.writeHead(200, headers).flushHeaders();
    this.raw = raw;
  }

  /** Resolves to false once the client has left. */
  async write(text: string): Promise<boolean> {
    const { raw } = this;
    if (this.burstCharacters === 0) setImmediate(() => (this.burstCharacters = 0));
    this.burstCharacters += text.length;
    const longBurst = this.burstCharacters > BURST_CHARACTERS;
    if (!raw.write(text)) {
      const stall = setTimeout(() => raw.destroy(), STALL_TIMEOUT_MS);
      await drained(raw);
      clearTimeout(stall);
    }
    if (longBurst) await ownTurn();
    return !raw.destroyed;
  }
}
