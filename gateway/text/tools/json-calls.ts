// Calls that a model writes as JSON.

import type { Call } from "../chat.js";
import type { Reader, Reading } from "../markers.js";

export const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/s;
const JSON_TOKEN = new RegExp(`${JSON_STRING.source}|[{}[\\],:]`, "gs");

/** Undefined for anything but JSON. */
export function jsonValueOf(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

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

function callOf(json: string): Call | undefined {
  const parts = json.startsWith("{") ? partsOf(json) : [];
  const member = (key: string): string | undefined =>
    parts.find((_, index) => index % 2 === 1 && parts[index - 1] === `"${key}"`);
  const name = jsonValueOf(member("name") ?? "");
  const written = member("arguments") ?? member("parameters") ?? "null";
  // Some models write the arguments as a string of JSON.
  const text = written.startsWith('"') ? String(jsonValueOf(written)) : written;
  return typeof name === "string" ? { name, arguments: text === "null" ? "{}" : text } : undefined;
}

function callsIn(json: string): Call[] | undefined {
  const value = jsonValueOf(json);
  if (value === undefined) return undefined;
  const calls = (Array.isArray(value) ? partsOf(json) : [json]).map(callOf);
  return calls.every((call) => call !== undefined) ? calls : undefined;
}

export function* seesJson(input: Reader): Reading<boolean> {
  return (yield* input.sees("{")) || (yield* input.sees("["));
}

/** Reads a string, with its quotes, as far as it goes. */
export function* readJsonString(input: Reader): Reading<string> {
  let text = yield* input.character();
  for (;;) {
    text += yield* input.before(/["\\]/);
    const character = yield* input.character();
    text += character;
    if (character !== "\\") return text;
    text += yield* input.character();
  }
}

/** Reads an object or array to its end, or to a tag outside its strings, which means that it was never closed. */
function* readJson(input: Reader): Reading<string> {
  let text = "";
  let depth = 0;
  do {
    text += yield* input.before(/["{}[\]<]/);
    if (yield* input.sees('"')) {
      text += yield* readJsonString(input);
      continue;
    }
    const bracket = yield* input.skipAny(["{", "[", "}", "]"]);
    if (!bracket) break;
    text += bracket;
    depth += "{[".includes(bracket) ? 1 : -1;
  } while (depth > 0);
  return text;
}

/** Reads `{"name": …, "arguments": …}`, or a list of those. */
export function* readJsonCalls(input: Reader): Reading<Call[] | undefined> {
  return (yield* seesJson(input)) ? callsIn(yield* readJson(input)) : undefined;
}

export function readName(input: Reader): Reading<string> {
  return input.before(/[^\w-]/);
}

/** Reads whitespace and then an object. Empty if there is no object. */
export function* readArguments(input: Reader): Reading<string> {
  yield* input.space();
  return (yield* input.sees("{")) ? yield* readJson(input) : "";
}
