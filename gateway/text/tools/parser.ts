import { partialMarker, safeBefore } from "../markers.js";
import type { ToolFormat } from "./formats.js";

export interface Call {
  readonly name: string;
  /** JSON, exactly as the model wrote it, so that no number loses digits. */
  readonly arguments: string;
}

/** Text, or a whole call. A call is held until it is complete, since one that does not parse must come out as text. */
export type Piece = string | Call;

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]/gs;

/** The texts of the items of a valid JSON array, or the keys and values by turns of an object. */
function partsOf(json: string): string[] {
  const parts: string[] = [];
  let depth = 0;
  let start = 0;
  for (const { 0: token, index } of json.matchAll(JSON_TOKEN)) {
    if (depth === 1 && ",:]}".includes(token)) parts.push(json.slice(start, index).trim());
    if ("[{".includes(token)) depth++;
    if ("]}".includes(token)) depth--;
    if (depth === 1 && ",:[{".includes(token)) start = index + 1;
  }
  return parts.filter((part) => part !== "");
}

/** Where the JSON object or array at the start of `text` ends, or 0 if it has not. */
function endOfJson(text: string): number {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\]|\\.)*(?:"|\\?$)|[{}[\]]/gs)) {
    if ("[{".includes(token)) depth++;
    else if ("]}".includes(token) && --depth === 0) return index + 1;
  }
  return 0;
}

function parse(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

export class ToolParser {
  private held = "";
  private state: "opening" | "text" | "calls" = "opening";
  private afterCall = false;

  constructor(
    private readonly format: ToolFormat,
    private readonly names: readonly string[],
  ) {}

  push(text: string): Piece[] {
    this.held += text;
    const pieces: Piece[] = [];
    while (this.advance(pieces));
    return pieces.filter((piece) => piece !== "");
  }

  /** What is left: text that was held back, or the inside of a call that was never finished. */
  flush(): Piece[] {
    const { start, end = start } = this.format;
    if (this.state !== "calls") return [this.afterCall ? this.held.trimEnd() : this.held].filter(Boolean);
    const inner = this.held.slice(0, this.held.length - partialMarker(this.held, end)).trim();
    return this.callsIn(inner) ?? [inner.replaceAll(start, "").replaceAll(end, "")].filter(Boolean);
  }

  /** Consumes what it can of the held text. Returns whether there may be more to do. */
  private advance(pieces: Piece[]): boolean {
    const { start, bare } = this.format;
    if (this.state === "calls") return this.takeCalls(pieces);
    if (this.state === "opening") {
      const opening = this.held.trimStart();
      if (start.startsWith(opening) && opening !== start) return false;
      const isJson = bare && /^[{[]/.test(opening) && !opening.startsWith(start);
      this.state = isJson ? "calls" : "text";
      return true;
    }
    const at = this.held.indexOf(start);
    if (at < 0) {
      const [safe, held] = safeBefore(this.held, start);
      pieces.push(safe);
      this.held = held;
      return false;
    }
    pieces.push(this.held.slice(0, at).trimEnd());
    this.held = this.held.slice(at + start.length);
    this.state = "calls";
    return true;
  }

  private takeCalls(pieces: Piece[]): boolean {
    const { start, end } = this.format;
    // Mistral's newer templates write NAME[ARGS]{...}.
    const [lead, name] = /^[\s;]*(?:([\w-]+)\[ARGS\]\s*)?/.exec(this.held) ?? [""];
    const body = this.held.slice(lead.length);
    if (body.startsWith(start)) {
      this.held = body.slice(start.length);
      return true;
    }
    const isJson = /^[{[]/.test(body);
    const jsonEnd = isJson ? endOfJson(body) : 0;
    // An end marker inside a JSON string is an argument, not the end.
    const close = end === undefined ? jsonEnd : body.indexOf(end, jsonEnd);
    if ((isJson && jsonEnd === 0) || close < 0 || (close === 0 && end === undefined)) return false;
    const inner = body.slice(0, close).trimEnd();
    const calls = this.callsIn(name ? `{"name": "${name}", "arguments": ${inner}}` : inner);
    pieces.push(...(calls ?? [(name ?? "") + inner]));
    this.held = body.slice(close + (end?.length ?? 0));
    this.afterCall ||= calls !== undefined;
    if (end !== undefined || !calls) this.state = "text";
    return true;
  }

  private callsIn(json: string): Call[] | undefined {
    const value = parse(json);
    if (typeof value !== "object" || value === null) return undefined;
    const calls = (Array.isArray(value) ? partsOf(json) : [json]).map((item) => this.callOf(item));
    return calls.length > 0 && calls.every((call) => call !== undefined) ? calls : undefined;
  }

  private callOf(json: string): Call | undefined {
    const parts = json.startsWith("{") ? partsOf(json) : [];
    const member = (key: string): string | undefined =>
      parts.find((_, index) => index % 2 === 1 && parts[index - 1] === `"${key}"`);
    const name = this.names.find((candidate) => `"${candidate}"` === member("name"));
    const written = member("arguments") ?? member("parameters") ?? "{}";
    // Some models write the arguments as a string of JSON.
    const text = written.startsWith('"') ? String(parse(written)) : written;
    return name && text.startsWith("{") && parse(text) !== undefined ? { name, arguments: text } : undefined;
  }
}
