// From a request's bytes to JSON.
import type { Readable } from "node:stream";
import type { FastifyRequest, RouteShorthandOptions } from "fastify";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { decodeText, formatBytes, MIB } from "../../shared/format.js";
import { sum } from "../../shared/sum.js";
import { ownTurn } from "../event-loop.js";
import type { Allowance } from "../text/memory-budget.js";
import { LongStrings } from "./long-strings.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** In place of the usual limit. */
    maxBodyBytes?: number;
    /** Matches the paths, such as `messages.0.content`, of the strings that are pictures. They have a limit of their own. */
    picturePaths?: RegExp;
  }
}

const MAX_BODY_BYTES = 4 * MIB;
const MAX_BODY_WITH_PICTURES_BYTES = 128 * MIB;
/** A client that is still sending when the connection closes never sees the reply, so this much is read and dropped. */
const MAX_DISCARDED_BYTES = 256 * MIB;
const MAX_DEPTH = 64;
/** Strings, keys, lists and objects: parsing and checking take time for each. Numbers cost little. */
const MAX_VALUES = 150_000;
/** The memory that a byte of a body may come to take, once it is parsed, rendered and tokenized. */
const MEMORY_PER_BYTE = 16;
/** A picture is held four times: as it came, as a string, as a file, and on its way to the decoder. */
const MEMORY_PER_PICTURE_BYTE = 4;
/** A body up to this size is dealt with in a few milliseconds. */
const SMALL_BODY_BYTES = 32_768;
/** The most of a body with pictures that is scanned, or parsed as several strings, in one turn of the event loop. */
const TURN_BYTES = 2 * MIB;

interface Limits {
  readonly textBytes: number;
  /** With the pictures. */
  readonly totalBytes: number;
}

export function withPictures(picturePaths: RegExp, options: RouteShorthandOptions): RouteShorthandOptions {
  return { ...options, config: { ...options.config, picturePaths } };
}

function tooLarge({ textBytes, totalBytes }: Limits): RingletError {
  const orWithPictures = totalBytes > textBytes ? `, or of ${formatBytes(totalBytes)} with its pictures` : "";
  const message = `The request body is over the limit of ${formatBytes(textBytes)}${orWithPictures}.`;
  return new RingletError("too_large", message, { code: "body_too_large" });
}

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

async function receive(body: Readable, limits: Limits, allowance: Allowance): Promise<Buffer[]> {
  let chunks: Buffer[] = [];
  let bytes = 0;
  let refusal: unknown;
  for await (const chunk of body.iterator({ destroyOnReturn: false })) {
    bytes += chunk.length;
    if (bytes > MAX_DISCARDED_BYTES) break;
    if (refusal || bytes > limits.totalBytes) continue;
    try {
      const text = Math.max(0, Math.min(chunk.length, limits.textBytes - (bytes - chunk.length)));
      allowance.take(text * MEMORY_PER_BYTE + (chunk.length - text) * MEMORY_PER_PICTURE_BYTE);
      chunks.push(chunk);
    } catch (error) {
      refusal = error;
      chunks = [];
    }
  }
  if (bytes > limits.totalBytes) throw tooLarge(limits);
  if (refusal) throw refusal;
  return chunks;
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

function bytesIn(chunks: readonly Buffer[]): number {
  return sum(chunks.map(({ length }) => length));
}

async function parseText(bytes: Buffer, closed: AbortSignal): Promise<unknown> {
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

async function parseWithPictures(
  chunks: readonly Buffer[],
  picturePaths: RegExp,
  limits: Limits,
  closed: AbortSignal,
): Promise<unknown> {
  let turnBytes = 0;
  async function pace(bytes: number): Promise<void> {
    turnBytes += bytes;
    if (turnBytes < TURN_BYTES) return;
    turnBytes = 0;
    await ownTurn();
    closed.throwIfAborted();
  }
  // The scan knows only UTF-8, and 0xfe or 0xff begins the byte-order mark of UTF-16.
  if (chunks[0][0] >= 0xfe) throw tooLarge(limits);
  const long = new LongStrings();
  for (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += TURN_BYTES) {
      const piece = chunk.subarray(start, start + TURN_BYTES);
      await pace(piece.length);
      long.push(piece);
      if (long.outlineBytes > limits.textBytes) throw tooLarge(limits);
    }
  }
  const outline = await parseText(Buffer.concat(long.outline), closed);
  const strings: string[] = [];
  for (const pieces of long.strings) {
    await pace(bytesIn(pieces));
    const bytes = Buffer.concat(pieces);
    await pace(bytes.length);
    const json = textOf(bytes);
    await pace(bytes.length);
    strings.push(String(parse(json)));
  }
  let textBytes = long.outlineBytes;
  return long.restored(outline, (index, path) => {
    if (!picturePaths.test(path)) textBytes += bytesIn(long.strings[index]);
    if (textBytes > limits.textBytes) throw tooLarge(limits);
    return strings[index];
  });
}

export async function readJsonBody(
  { allowance, closed, routeOptions }: FastifyRequest,
  body: Readable,
): Promise<unknown> {
  const { maxBodyBytes: textBytes = MAX_BODY_BYTES, picturePaths } = routeOptions.config;
  const limits = { textBytes, totalBytes: picturePaths ? MAX_BODY_WITH_PICTURES_BYTES : textBytes };
  const chunks = await receive(body, limits, allowance);
  if (picturePaths && bytesIn(chunks) > textBytes) return parseWithPictures(chunks, picturePaths, limits, closed);
  return parseText(Buffer.concat(chunks), closed);
}
