// From a request's bytes to JSON.
import type { Readable } from "node:stream";
import type { FastifyRequest } from "fastify";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { decodeText, formatBytes, MIB } from "../../shared/format.js";
import { ownTurn } from "../event-loop.js";
import type { Allowance } from "../text/memory-budget.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** In place of the usual limit. */
    maxBodyBytes?: number;
  }
}

const MAX_BODY_BYTES = 4 * MIB;
/** A client that is still sending when the connection closes never sees the reply, so this much is read and dropped. */
const MAX_DISCARDED_BYTES = 256 * MIB;
const MAX_DEPTH = 64;
/** Strings, keys, lists and objects: parsing and checking take time for each. Numbers cost little. */
const MAX_VALUES = 150_000;
/** The memory that a byte of a body may come to take, once it is parsed, rendered and tokenized. */
const MEMORY_PER_BYTE = 16;
/** A body up to this size is dealt with in a few milliseconds. */
const SMALL_BODY_BYTES = 32_768;

function checkShape(text: string): void {
  let depth = 0;
  let values = 0;
  let inString = false;
  for (let i = 0; i < text.length; i++) {
    const character = text[i];
    if (inString) {
      if (character === "\\") i++;
      else if (character === '"') inString = false;
    } else if (character === '"') {
      inString = true;
      values++;
    } else if (character === "]" || character === "}") depth--;
    else if (character === "[" || character === "{") {
      values++;
      if (++depth > MAX_DEPTH)
        throw invalid(`The request body is nested more than ${MAX_DEPTH} levels deep.`, { code: "invalid_json" });
    }
  }
  if (values <= MAX_VALUES) return;
  const message = `The request body has ${values} strings, keys, lists and objects, and may have ${MAX_VALUES}.`;
  throw new RingletError("too_large", message, { code: "body_too_large" });
}

async function receive(body: Readable, maxBytes: number, allowance: Allowance): Promise<Buffer> {
  let chunks: Buffer[] = [];
  let bytes = 0;
  let refusal: unknown;
  for await (const chunk of body.iterator({ destroyOnReturn: false })) {
    bytes += chunk.length;
    if (bytes > MAX_DISCARDED_BYTES) break;
    if (refusal || bytes > maxBytes) continue;
    try {
      allowance.take(chunk.length * MEMORY_PER_BYTE);
      chunks.push(chunk);
    } catch (error) {
      refusal = error;
      chunks = [];
    }
  }
  if (bytes > maxBytes) {
    const message = `The request body is over the limit of ${formatBytes(maxBytes)}.`;
    throw new RingletError("too_large", message, { code: "body_too_large" });
  }
  if (refusal) throw refusal;
  return Buffer.concat(chunks);
}

function textOf(bytes: Buffer): string {
  try {
    return decodeText(bytes, { fatal: true });
  } catch {
    const message = "The request body is not valid UTF-8. Send it as UTF-8, not in a code page such as Windows-1252.";
    throw invalid(message, { code: "invalid_json" });
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw invalid(`The request body is not valid JSON: ${messageOf(error)}`, { code: "invalid_json" });
  }
}

export async function readJsonBody(
  { allowance, closed, routeOptions }: FastifyRequest,
  body: Readable,
): Promise<unknown> {
  const bytes = await receive(body, routeOptions.config.maxBodyBytes ?? MAX_BODY_BYTES, allowance);
  async function nextStage(): Promise<void> {
    if (bytes.length > SMALL_BODY_BYTES) await ownTurn();
    closed.throwIfAborted();
  }
  await nextStage();
  const text = textOf(bytes);
  if (text.trim() === "") return undefined;
  checkShape(text);
  await nextStage();
  const value = parse(text);
  // The route checks the value as soon as it has it.
  await nextStage();
  return value;
}
