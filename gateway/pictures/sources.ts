// From a picture's URL to its bytes. No error repeats a URL, which may hold a secret.
import { codeOf, invalid, RingletError } from "../../shared/errors.js";
import { MAX_PICTURE_BYTES, tooManyBytes } from "../../shared/pictures/limits.js";
import { VERSION } from "../../shared/version.js";
import { ownTurn } from "../event-loop.js";

export interface PictureSource {
  readonly url: string;
  /** Where it is in the request. */
  readonly param: string;
  /** The client asks for the whole picture alone, without its tiles. */
  readonly lowDetail?: boolean;
}

export interface Fetching {
  /** Each is a host as a URL has it: in lower case, and with its port unless that is 80 or 443. */
  readonly hosts: readonly string[];
  /** Hears of memory before it is used, and may throw. */
  readonly take: (bytes: number) => void;
  readonly signal: AbortSignal;
}

const DOWNLOAD_TIMEOUT_MS = 30_000;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
const HEADERS = { accept: "image/png,image/jpeg,image/webp,image/gif", "user-agent": `ringlet/${VERSION}` };

function unusable(message: string): RingletError {
  return invalid(message, { code: "invalid_image_url" });
}

async function decodeDataUrl(url: string): Promise<Uint8Array> {
  const opening = /^data:[^,]*;base64,/i.exec(url.slice(0, 256))?.[0];
  if (!opening) throw unusable("a data URL must be in base64, as in data:image/png;base64,iVBOR...");
  await ownTurn();
  return Buffer.from(url.slice(opening.length), "base64");
}

function allowed(text: string, hosts: readonly string[], from?: URL): URL {
  const url = URL.canParse(text, from?.href) ? new URL(text, from) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:")
    throw unusable(from ? "it redirects to no http URL" : "expected a data URL, as in data:image/png;base64,iVBOR...");
  const port = url.port || (url.protocol === "https:" ? 443 : 80);
  if (!hosts.includes(url.host) && !hosts.includes(`${url.hostname}:${port}`)) {
    const host = url.host.slice(0, 260);
    const refusal = `${from ? `it redirects to ${host}, and ` : ""}this server fetches no pictures from ${host}`;
    throw unusable(`${refusal}; send a data URL, or start the server with --picture-host ${host}`);
  }
  if (url.username || url.password) throw unusable("a URL may not have a user name or a password");
  return url;
}

async function bodyOf({ body, headers }: Response, take: Fetching["take"]): Promise<Uint8Array> {
  if (Number(headers.get("content-length")) > MAX_PICTURE_BYTES) throw tooManyBytes();
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of body ?? []) {
    bytes += chunk.length;
    if (bytes > MAX_PICTURE_BYTES) throw tooManyBytes();
    take(chunk.length);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

async function download(text: string, { hosts, take, signal }: Fetching): Promise<Uint8Array> {
  let url = allowed(text, hosts);
  const ended = new AbortController();
  const timer = setTimeout(() => ended.abort(), DOWNLOAD_TIMEOUT_MS);
  const until = AbortSignal.any([signal, ended.signal]);
  try {
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const response = await fetch(url, { headers: HEADERS, redirect: "manual", signal: until });
      if (response.ok) return await bodyOf(response, take);
      const location = REDIRECTS.includes(response.status) && response.headers.get("location");
      if (!location) throw unusable(`${url.host} answered with status ${response.status}`);
      url = allowed(location, hosts, url);
    }
    throw unusable(`it redirects more than ${MAX_REDIRECTS} times`);
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof RingletError) throw error;
    if (ended.signal.aborted) throw unusable(`${url.host} did not send it within ${DOWNLOAD_TIMEOUT_MS / 1000} s`);
    const code = error instanceof Error && codeOf(error.cause);
    throw unusable(`it could not be fetched from ${url.host}${code ? ` (${code})` : ""}`);
  } finally {
    clearTimeout(timer);
    // Closes the responses that were not read to their end.
    ended.abort();
  }
}

export function bytesAt(url: string, fetching: Fetching): Promise<Uint8Array> {
  return url.slice(0, 5).toLowerCase() === "data:" ? decodeDataUrl(url) : download(url, fetching);
}
