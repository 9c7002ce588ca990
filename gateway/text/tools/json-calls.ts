// Calls that a model writes as JSON.

import type { Call } from "../chat.js";
import type { Reader, Reading } from "../markers.js";
import type { CallProgress } from "./format.js";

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

/** The end of a call's text up to its arguments, when it has its keys in the usual order. */
const CALL_HEAD = /[{,]\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"$/;
const MAX_HEAD_CHARACTERS = 256;

/**
 * Reads an object or array to its end, or to a tag outside its strings, which means that it was never closed. With
 * `progress`, it is a call or a list of calls.
 */
function* readJson(input: Reader, progress?: CallProgress): Reading<string> {
  const callDepth = (yield* input.sees("[")) ? 2 : 1;
  let text = "";
  let depth = 0;
  do {
    text += yield* input.before(/["{}[\]<]/);
    if (yield* input.sees('"')) {
      text += yield* readJsonString(input);
      const name = progress && depth === callDepth && CALL_HEAD.exec(text.slice(-MAX_HEAD_CHARACTERS))?.[1];
      if (name && (yield* input.skip(":"))) text += `:${yield* readArguments(input, name, progress)}`;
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
export function* readJsonCalls(input: Reader, progress: CallProgress): Reading<Call[] | undefined> {
  return (yield* seesJson(input)) ? callsIn(yield* readJson(input, progress)) : undefined;
}

export function readName(input: Reader): Reading<string> {
  return input.before(/[^\w-]/);
}

/** Opens a call, and reads whitespace and then an object. Empty if there is no object, and then the call stays open. */
export function* readArguments(input: Reader, name: string, progress: CallProgress): Reading<string> {
  progress.open(name);
  yield* input.space();
  if (!(yield* input.sees("{"))) return "";
  const json = yield* input.tapped(readJson(input), (text) => progress.write(text));
  progress.close();
  return json;
}
