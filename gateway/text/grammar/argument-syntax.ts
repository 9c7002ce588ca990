// Holds arguments that are not written as JSON to a schema. Each matcher here feeds the schema's own matcher the JSON that
// the model's text stands for.

import { escaped } from "../../../shared/format.js";
import { either, lazy, literal, literals, type Matcher, type PlainTokens, spaced } from "./matcher.js";
import { SPECIAL } from "./vocabulary.js";

/** An element for each argument, whose value is bare text if it is a string, and JSON otherwise. */
export interface Elements {
  readonly kind: "elements";
  readonly beforeKey: string;
  /** The ways to go on from a key to a string. */
  readonly beforeText: readonly string[];
  /** The same for any other value. Default: `beforeText`. */
  readonly beforeJson?: readonly string[];
  readonly afterValue: string;
  /** After the last element. */
  readonly closing: string;
  /** What a string cannot hold, because the format's reader would take it for the string's end. */
  readonly reserved: readonly string[];
}

/** JSON, but keys have no quotes, and strings have these quotes and no escapes. */
export interface BareKeys {
  readonly kind: "bare keys";
  readonly quote: string;
}

export type ArgumentSyntax = Elements | BareKeys;

/** Gives the bytes of markup, whose markers may be special tokens. */
type Spell = (markup: string) => Uint8Array;
/** What follows, given the place that the JSON has reached. */
type Next = (json: Matcher) => Matcher | undefined;

/** `\xff` is the byte that begins a special token. */
const NOT_IN_KEYS = /["\\<>:{}\n\xff]/;
const NOT_FIRST_IN_KEYS = /[ ,[\]]/;
const ESCAPED = Array.from({ length: 256 }, (_, byte) => escaped(String.fromCharCode(byte)));
const NEVER_PLAIN = ["\n".charCodeAt(0), SPECIAL];
/** No token holds the rest of a marker of which only this many bytes have been written, and goes on after it. */
const SHORT_BEGINNING = 2;

function fed(json: Matcher | undefined, text: string): Matcher | undefined {
  let place = json;
  for (let index = 0; index < text.length; index++) place = place?.step(text.charCodeAt(index));
  return place;
}

function andThen(json: Matcher | undefined, next: Next): Matcher | undefined {
  return json && next(json);
}

function bareKey(json: Matcher, next: Next, isEmpty = true): Matcher {
  const ended = lazy(() => andThen(fed(json, '":'), next));
  function step(byte: number): Matcher | undefined {
    const character = String.fromCharCode(byte);
    if (NOT_IN_KEYS.test(character)) return isEmpty ? undefined : ended.step(byte);
    if (isEmpty && NOT_FIRST_IN_KEYS.test(character)) return undefined;
    return andThen(json.step(byte), (place) => bareKey(place, next, false));
  }
  return { done: false, step };
}

/** What holds throughout one value. `reserved` texts have a character for each byte. */
interface ValueRules {
  readonly end: Uint8Array;
  readonly reserved: readonly string[];
  /** Their first characters. */
  readonly starts: string;
  readonly next: Next;
}

function rulesFor(end: Uint8Array, reserved: readonly Uint8Array[], next: Next): ValueRules {
  const texts = reserved.map((bytes) => Buffer.from(bytes).toString("latin1"));
  return { end, reserved: texts, starts: texts.map((text) => text[0]).join(""), next };
}

/** The end of a value's text, as far as it could begin a reserved one. Undefined if it completes one. */
function recentAfter(recent: string, character: string, { reserved, starts }: ValueRules): string | undefined {
  if (recent === "" && !starts.includes(character)) return "";
  let end = recent + character;
  if (reserved.some((text) => end.endsWith(text))) return undefined;
  while (end && !reserved.some((text) => text.startsWith(end))) end = end.slice(1);
  return end;
}

function ending(json: Matcher | undefined, { end, next }: ValueRules): Matcher | undefined {
  const rest = andThen(json, next);
  return rest && literal(end, rest);
}

/** A string with no quotes and no escapes. */
class BareText implements Matcher {
  readonly done = false;

  constructor(
    private readonly json: Matcher,
    private readonly rules: ValueRules,
    private readonly recent = "",
  ) {}

  step(byte: number): Matcher | undefined {
    const { rules } = this;
    const character = String.fromCharCode(byte);
    const recent = recentAfter(this.recent, character, rules);
    const json = fed(this.json, ESCAPED[byte]);
    const longer = json && recent !== undefined ? new BareText(json, rules, recent) : undefined;
    if (byte !== rules.end[0]) return longer;
    return either([longer, longer ? this.lateEnding() : ending(fed(this.json, '"'), rules)?.step(byte)]);
  }

  plainTokens(tokens: PlainTokens): Uint32Array | undefined {
    if (this.recent.length > SHORT_BEGINNING) return undefined;
    const asText = this.json.plainTokens?.(tokens);
    if (NEVER_PLAIN.includes(this.rules.end[0])) return asText;
    // A plain token may begin the end too, so only a string that takes any text, and may end, can tell.
    const all = tokens.upTo(Infinity);
    return fed(this.json, '"') && asText?.every((bits, word) => bits === all[word]) ? all : undefined;
  }

  /** After the end's first byte. Thousands of tokens have that and few go on with it, so it is worked out only for those. */
  private lateEnding(): Matcher {
    const { json, rules } = this;
    const step = (byte: number): Matcher | undefined =>
      byte === rules.end[1] ? ending(fed(json, '"'), rules)?.step(rules.end[0])?.step(byte) : undefined;
    const plainTokens = (tokens: PlainTokens): Uint32Array => tokens.takenBy(late);
    const late: Matcher = { done: false, step, plainTokens };
    return late;
  }
}

function bareText(json: Matcher, rules: ValueRules): Matcher | undefined {
  return andThen(fed(json, '"'), (inside) => new BareText(inside, rules));
}

/** One value that is no string, as JSON. */
class JsonValue implements Matcher {
  readonly done = false;

  constructor(
    private readonly json: Matcher,
    private readonly rules: ValueRules,
    private readonly depth = 0,
    private readonly within: "json" | "string" | "escape" = "json",
    private readonly recent = "",
  ) {}

  step(byte: number): Matcher | undefined {
    const { rules, depth, within } = this;
    const character = String.fromCharCode(byte);
    if (depth === 0 && !/[\w.+[{-]/.test(character)) return ending(this.json, rules)?.step(byte);
    const json = this.json.step(byte);
    const recent = recentAfter(this.recent, character, rules);
    if (!json || recent === undefined) return undefined;
    if (within === "escape") return new JsonValue(json, rules, depth, "string", recent);
    if (character === '"') return new JsonValue(json, rules, depth, within === "json" ? "string" : "json");
    if (within === "string") return new JsonValue(json, rules, depth, character === "\\" ? "escape" : "string", recent);
    return new JsonValue(json, rules, depth + Number("[{".includes(character)) - Number("]}".includes(character)));
  }

  plainTokens(tokens: PlainTokens): Uint32Array | undefined {
    return this.within === "string" && this.recent === "" ? this.json.plainTokens?.(tokens) : undefined;
  }
}

function elements(start: Matcher, syntax: Elements, spell: Spell): Matcher | undefined {
  const { beforeKey, beforeText, beforeJson = beforeText, closing } = syntax;
  const rules = rulesFor(spell(syntax.afterValue), syntax.reserved.map(spell), (json) => element(json, ","));

  /** A text that begins as a list or an object would be read as one, where the schema allows that. */
  function unambiguous(text: Matcher | undefined, json: Matcher): Matcher | undefined {
    const taken = syntax.beforeJson ? [] : [...Buffer.from("[{")].filter((byte) => json.step(byte));
    if (!text || taken.length === 0) return text;
    return { done: false, step: (byte) => (taken.includes(byte) ? undefined : text.step(byte)) };
  }

  function value(json: Matcher): Matcher | undefined {
    const [text, other] = [unambiguous(bareText(json, rules), json), new JsonValue(json, rules)];
    const mayBeOther = [..."-0123456789tfn[{"].some((first) => fed(json, first));
    return literals([
      ...(text ? beforeText.map((markup) => ({ bytes: spell(markup), next: text })) : []),
      ...(mayBeOther ? beforeJson.map((markup) => ({ bytes: spell(markup), next: other })) : []),
    ]);
  }

  function element(json: Matcher, comma: string): Matcher | undefined {
    const next = either([
      andThen(fed(json, `${comma}"`), (key) => literal(spell(beforeKey), bareKey(key, value))),
      andThen(fed(json, "}"), (after) => literal(spell(closing), after)),
    ]);
    return next && spaced(() => next);
  }

  return andThen(fed(start, "{"), (json) => element(json, ""));
}

/** `open` has the brackets that are not closed yet. */
function withBareKeys(json: Matcher, quote: Uint8Array, open: string, isKey: boolean): Matcher {
  const after = (place: Matcher): Matcher => withBareKeys(place, quote, open, false);
  const word = lazy(() => {
    if (isKey) return andThen(fed(json, '"'), (key) => bareKey(key, (place) => literal(":", after(place))));
    const text = bareText(json, rulesFor(quote, [quote], after));
    return text && literal(quote, text);
  });
  function sign(byte: number): Matcher | undefined {
    const character = String.fromCharCode(byte);
    const place = /["\s]/.test(character) ? undefined : json.step(byte);
    if (!place) return undefined;
    const stillOpen = "[{".includes(character) ? open + character : "]}".includes(character) ? open.slice(0, -1) : open;
    if (stillOpen === "") return place;
    return withBareKeys(place, quote, stillOpen, stillOpen.endsWith("{") && "{,".includes(character));
  }
  return { done: false, step: (byte) => either([word.step(byte), sign(byte)]) };
}

/** `json` is at the start of the arguments' object. */
export function inSyntax(json: Matcher, syntax: ArgumentSyntax, spell: Spell): Matcher | undefined {
  return syntax.kind === "elements"
    ? elements(json, syntax, spell)
    : withBareKeys(json, spell(syntax.quote), "", false);
}
