// From what a request asks for to the matcher at which its replies begin.
import { invalid, messageOf, RingletError } from "../../../shared/errors.js";
import { type ArgumentSyntax, inSyntax } from "./argument-syntax.js";
import { Automaton } from "./automaton.js";
import { Texts } from "./characters.js";
import { readGbnf } from "./gbnf.js";
import { checked, jsonValue } from "./json-value.js";
import { ANYTHING, END, either, lazy, literal, literals, type Matcher, spaced } from "./matcher.js";
import { refusal, type Schema, type Shape } from "./schema.js";
import { readSchema } from "./schema-reader.js";
import { type Form, type Slot, Slots } from "./slots.js";
import { specialBytes } from "./vocabulary.js";

/** One or more of the choices in a row, each a JSON value between two fixed strings. */
export interface GrammarSpec {
  /** Before the first. */
  readonly opening?: string;
  readonly choices: readonly { readonly before: string; readonly shape: Shape; readonly after: string }[];
  /** Absent: only one. */
  readonly separator?: string;
  /** After the last. */
  readonly closing?: string;
}

/** The arguments of a call that a free reply has opened. Anything may follow them. */
export interface OpenCall {
  readonly shape: Shape;
  /** Absent: JSON. */
  readonly syntax?: ArgumentSyntax;
  /** What the reply has of them already. */
  readonly written: string;
}

/** A reply may be any one of the calls, the answer and the text that are given. */
export interface Rules {
  /** When set, the grammar is of this call's arguments, and `calls`, `answer` and `gbnf` are ignored. */
  readonly openCall?: OpenCall;
  readonly calls?: GrammarSpec;
  readonly answer?: Shape;
  readonly gbnf?: string;
  /** Comes before the answer or the text. */
  readonly answerOpening?: string;
  /** By spelling, the special tokens that stand in the fixed strings. */
  readonly markers?: Readonly<Record<string, number>>;
  /** A space at the start of a reply will be taken off, so it does not count. */
  readonly dropsFirstSpace?: boolean;
  readonly endTokens: readonly number[];
}

export interface Compiled {
  readonly start: Matcher;
  readonly answer?: Schema;
  /** The path of a keyword that is checked only as its value closes, when it may be too late to satisfy it. */
  readonly risk?: string;
}

/** Combinations of recursive schemas can go on and on. Those beyond are worked out when a reply reaches them. */
const MAX_SURVEYED_SLOTS = 200_000;

function slotsIn(form: Form): readonly Slot[] {
  if (form.kind === "array") return form.items;
  if (form.kind !== "object") return [];
  const listed = form.members.map(({ slot }) => slot);
  return form.extraKeys ? [...listed, form.extraKeys, ...form.extraValues] : listed;
}

/** Items that are arrays or objects can run out of ways to differ when they are half written. */
function isRisky(form: Form): boolean {
  const isContainer = ({ kind }: Form): boolean => kind === "array" || kind === "object";
  return (
    form.checks.length > 0 ||
    (form.kind === "array" && form.unique && form.items.some(({ forms }) => forms.some(isContainer)))
  );
}

function riskIn(root: Slot): string | undefined {
  const slots = new Set([root]);
  for (const slot of slots) {
    const { forms } = slot;
    if (slots.size > MAX_SURVEYED_SLOTS || forms.some(isRisky))
      return slot.schemas.find(({ path }) => path)?.path ?? "#";
    for (const form of forms) for (const inner of slotsIn(form)) slots.add(inner);
  }
  return undefined;
}

interface Value {
  readonly schema: Schema;
  readonly risk: string | undefined;
  before(next: Matcher): Matcher;
}

function shapedValue(shape: Shape, slots: Slots): Value {
  try {
    const schema = readSchema(shape);
    const slot = slots.for([schema]);
    if (!slot.canBeFilled)
      throw refusal(shape, slot.obstacle ?? "#", "no value can satisfy it. Loosen its keywords, or make it optional");
    const risk = riskIn(slot);
    // The whole value is checked as it closes, so a reply that finishes is valid whatever the slots overlooked.
    const before = (next: Matcher): Matcher => lazy(() => checked(jsonValue(slot, END), [schema], next));
    return { schema, risk: risk && `${shape.owner} at ${risk}`, before };
  } catch (error) {
    if (shape.lenient) return shapedValue({ ...shape, schema: {}, lenient: false }, slots);
    if (!(error instanceof RangeError)) throw error;
    throw refusal(shape, "#", "it is too large or too deeply nested to follow. Make it simpler");
  }
}

function bytesOf(text: string, markers: Rules["markers"] = {}): Uint8Array {
  const spelling = Object.keys(markers).find((marker) => text.includes(marker));
  if (spelling === undefined) return Buffer.from(text);
  const pieces = text.split(spelling).map((piece) => bytesOf(piece, markers));
  return Buffer.concat(pieces.flatMap((piece) => [specialBytes(markers[spelling]), piece]).slice(1));
}

function callsOf(spec: GrammarSpec, markers: Rules["markers"], slots: Slots): Compiled {
  const { opening = "", choices, separator, closing = "" } = spec;
  const values = choices.map(({ shape }) => shapedValue(shape, slots));
  const last = literal(bytesOf(closing, markers), END);
  const rest = separator === undefined ? last : lazy(() => either([last, literal(bytesOf(separator, markers), call)]));
  const call: Matcher = lazy(() =>
    literals(
      choices.map(({ before, after }, index) => ({
        bytes: bytesOf(before, markers),
        next: values[index].before(literal(bytesOf(after, markers), rest)),
      })),
    ),
  );
  return { start: literal(bytesOf(opening, markers), call), risk: values.find(({ risk }) => risk)?.risk };
}

function restOf({ shape, syntax, written }: OpenCall, markers: Rules["markers"]): Compiled {
  const { before, risk } = shapedValue(shape, new Slots());
  const spell = (markup: string): Uint8Array => bytesOf(markup, markers);
  let place = syntax ? inSyntax(before(ANYTHING), syntax, spell) : spaced(() => before(ANYTHING));
  for (const byte of spell(written)) place = place?.step(byte);
  return { start: lazy(() => place), risk };
}

function textOf(gbnf: string): Matcher | undefined {
  try {
    return new Texts(new Automaton(readGbnf(gbnf)), false).start();
  } catch (error) {
    const why = error instanceof RingletError ? messageOf(error) : "it is too deeply nested";
    throw invalid(`Invalid 'grammar': ${why}.`, { param: "grammar", code: "invalid_value" });
  }
}

/** Throws a refusal that names the tool, the path and the cure. */
export function compile(rules: Rules): Compiled {
  const { openCall, calls, answer, gbnf, answerOpening = "", markers, dropsFirstSpace } = rules;
  if (openCall) return restOf(openCall, markers);
  const slots = new Slots();
  const called = calls && callsOf(calls, markers, slots);
  const value = answer && shapedValue(answer, slots);
  const answered = either([value?.before(END), gbnf === undefined ? undefined : textOf(gbnf)]);
  const reply = either([called?.start, answered && literal(bytesOf(answerOpening, markers), answered)]) ?? END;
  const padded: Matcher = { done: reply.done, step: (byte) => (byte === 0x20 ? reply : reply.step(byte)) };
  return { start: dropsFirstSpace ? padded : reply, answer: value?.schema, risk: called?.risk ?? value?.risk };
}
