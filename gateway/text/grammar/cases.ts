// Multiplies out anyOf, oneOf, allOf and not, into cases in each of which some keywords simply all hold.
import { above } from "./json-number.js";
import { type Keywords, NEVER, type Schema, schemaOf, TYPES, type Type } from "./schema.js";
import { satisfies, schemasForKey } from "./validate.js";

/** A choice that would make more cases than this is checked when the value closes. */
const MAX_CASES = 256;
/** One choice may be wider than that, as a long list of constants is, but choices of choices must stop somewhere. */
const MAX_OPTIONS = 20_000;
/** How far into required properties two schemas are searched for a contradiction. */
const CONTRADICTION_DEPTH = 2;

export interface Case {
  /** Their own keywords hold; what they combine has been dealt with. */
  readonly parts: readonly Schema[];
  /** What could not be put as parts. */
  readonly checks: readonly Schema[];
}

export function typesOf(parts: readonly Schema[]): Type[] {
  return TYPES.filter((type) => parts.every(({ types }) => types?.includes(type) ?? true));
}

function conjunctsOf(schemas: readonly Schema[]): Schema[] {
  const parts = new Set(schemas);
  for (const part of parts) for (const inner of part.allOf ?? []) parts.add(inner);
  return [...parts];
}

/** True where it is plain to see that no value satisfies all of `schemas`. */
function contradictory(schemas: readonly Schema[], depth = CONTRADICTION_DEPTH): boolean {
  const parts = conjunctsOf(schemas);
  if (typesOf(parts).length === 0) return true;
  const values = parts.find((part) => part.values)?.values?.values();
  if (values) return ![...values].some((value) => parts.every((part) => satisfies(value, part)));
  const impossible = (key: string): boolean =>
    contradictory(
      parts.flatMap((part) => schemasForKey(part, key)),
      depth - 1,
    );
  return depth > 0 && parts.some(({ required }) => required?.some(impossible));
}

const NOT_NEGATABLE = [
  ...["multipleOf", "prefixItems", "items", "unevaluatedItems", "uniqueItems", "contains", "oneOf"],
  ...["patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"],
];
const COUNTS = [
  ["string", "minLength", "maxLength"],
  ["array", "minItems", "maxItems"],
  ["object", "minProperties", "maxProperties"],
] as const;

/** The ways to break `schema`, or undefined if keywords cannot say them all. */
function breachesOf(schema: Schema): Schema[] | undefined {
  const { types, values, minimum, maximum, pattern, anyOf, not } = schema;
  if (NOT_NEGATABLE.some((keyword) => keyword in schema)) return undefined;
  if (types?.includes("integer") && !types.includes("number") && !values) return undefined;
  const ways: Keywords[] = schema.allOf?.map((inner) => ({ not: inner })) ?? [];
  if (types) ways.push({ types: TYPES.filter((type) => !types.includes(type) && (type !== "number" || !values)) });
  if (values) ways.push({ excluded: values });
  if (anyOf) ways.push({ allOf: anyOf.map((inner) => schemaOf({ not: inner })) });
  if (not) ways.push({ allOf: [not] });
  if (minimum !== undefined) ways.push({ types: ["number", "integer"], maximum: -above(-minimum) });
  if (maximum !== undefined) ways.push({ types: ["number", "integer"], minimum: above(maximum) });
  if (pattern) ways.push({ types: ["string"], forbiddenPattern: pattern });
  for (const [type, minKey, maxKey] of COUNTS) {
    const [min, max] = [schema[minKey], schema[maxKey]];
    if (min) ways.push({ types: [type], [maxKey]: min - 1 });
    if (max !== undefined) ways.push({ types: [type], [minKey]: max + 1 });
  }
  for (const key of schema.required ?? []) ways.push({ types: ["object"], properties: new Map([[key, NEVER]]) });
  for (const [key, inner] of schema.properties ?? [])
    ways.push({ types: ["object"], required: [key], properties: new Map([[key, schemaOf({ not: inner })]]) });
  return ways.filter((way) => way.types?.length !== 0).map(schemaOf);
}

function merged(a: Case, b: Case): Case {
  return { parts: [...new Set([...a.parts, ...b.parts])], checks: [...new Set([...a.checks, ...b.checks])] };
}

/** The cases in which `cases` hold and so does `schema`, whose own cases are `options`. */
function product(cases: readonly Case[], options: readonly Case[], schema: Schema): Case[] {
  const multiplies = cases.length > 1 && options.length > 1;
  if (multiplies && cases.length * options.length > MAX_CASES) return cases.map((each) => checking(each, schema));
  const pairs = cases.flatMap((each) => options.map((option) => merged(each, option)));
  return multiplies ? pairs.filter(({ parts }) => !contradictory(parts)) : pairs;
}

function checking({ parts, checks }: Case, schema: Schema): Case {
  return { parts, checks: [...checks, schema] };
}

const known = new WeakMap<Schema, readonly Case[]>();

function casesOfOne(schema: Schema): readonly Case[] {
  let cases = known.get(schema);
  if (cases) return cases;
  const { allOf = [], anyOf, oneOf, not } = schema;
  cases = [{ parts: [schema], checks: [] }];
  for (const inner of allOf) cases = product(cases, casesOfOne(inner), inner);
  if (anyOf) cases = product(cases, casesOfAny(anyOf), schema);
  if (oneOf) cases = product(cases, exclusiveCases(schema, oneOf), schema);
  if (not) {
    const breaches = breachesOf(not);
    cases = breaches ? product(cases, casesOfAny(breaches), schema) : cases.map((c) => checking(c, schema));
  }
  known.set(schema, cases);
  return cases;
}

function casesOfAny(options: readonly Schema[]): Case[] {
  const cases: Case[] = [];
  for (const option of options) {
    if (cases.push(...casesOfOne(option)) > MAX_OPTIONS) throw new RangeError("too many alternatives");
  }
  return cases;
}

function exclusiveCases(schema: Schema, options: readonly Schema[]): Case[] {
  if (options.length > MAX_CASES) return casesOfAny(options).map((each) => checking(each, schema));
  const context = schemaOf({ types: schema.types, required: schema.required });
  return options.flatMap((option, index) => {
    const rivals = options.filter((other, at) => at !== index && !contradictory([context, option, other]));
    // Breaking a rival's property would put that property, with a wrong value, in front of the model.
    if (rivals.some((rival) => conjunctsOf([rival]).some(({ properties }) => properties)))
      return casesOfOne(option).map((each) => checking(each, schema));
    return casesOf([option, ...rivals.map((not) => schemaOf({ not }))]);
  });
}

/** The cases in which all of `schemas` hold. */
export function casesOf(schemas: readonly Schema[]): readonly Case[] {
  const none: readonly Case[] = [{ parts: [], checks: [] }];
  return schemas.reduce((cases, schema) => product(cases, casesOfOne(schema), schema), none);
}
