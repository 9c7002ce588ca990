// A JSON Schema once it has been read: the same for every draft, with its references followed.
import { invalid, type RingletError } from "../../../shared/errors.js";
import { isObject } from "../../../shared/is-object.js";
import type { Pattern } from "./pattern.js";

export type JsonSchema = Record<string, unknown>;

/** A schema as a client sent it. */
export interface Shape {
  readonly schema: JsonSchema;
  /** The value is a tool's arguments, and so an object whatever the schema says. */
  readonly isArguments?: boolean;
  /** If the schema is refused, any value will do instead. */
  readonly lenient?: boolean;
  /** The request field that holds it. */
  readonly param: string;
  /** What it describes, for a refusal: "tool 'search'". */
  readonly owner: string;
}

export const TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"] as const;
export type Type = (typeof TYPES)[number];

/** JSON values by their canonical text. */
export type Values = ReadonlyMap<string, unknown>;

export interface Keywords {
  /** Where the client wrote it. */
  path?: string;
  /** Has "integer" whenever it has "number". */
  types?: readonly Type[];
  /** The types that its keywords speak of. */
  implied?: readonly Type[];
  values?: Values;
  excluded?: Values;
  allOf?: readonly Schema[];
  anyOf?: readonly Schema[];
  oneOf?: readonly Schema[];
  not?: Schema;
  /** Both are allowed themselves. */
  minimum?: number;
  maximum?: number;
  multipleOf?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: Pattern;
  forbiddenPattern?: Pattern;
  format?: string;
  prefixItems?: readonly Schema[];
  items?: Schema;
  unevaluatedItems?: Schema;
  minItems?: number;
  maxItems?: number;
  uniqueItems?: boolean;
  contains?: { readonly schema: Schema; readonly min: number; readonly max: number };
  properties?: ReadonlyMap<string, Schema>;
  patternProperties?: readonly (readonly [Pattern, Schema])[];
  additionalProperties?: Schema;
  unevaluatedProperties?: Schema;
  propertyNames?: Schema;
  required?: readonly string[];
  minProperties?: number;
  maxProperties?: number;
}
export type Schema = Readonly<Keywords> & { readonly id: number };

let nextId = 0;

export function schemaOf(keywords: Keywords): Schema {
  return { id: nextId++, ...keywords };
}

export const ANY = schemaOf({});
export const NEVER = schemaOf({ types: [] });

/** The same text for equal values, whatever the order of their keys. */
export function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const keys = Object.keys(value).sort();
  return `{${keys.map((key) => `${JSON.stringify(key)}:${canonical(value[key])}`)}}`;
}

export function valuesOf(values: readonly unknown[]): Values {
  return new Map(values.map((value) => [canonical(value), value]));
}

export function refusal({ owner, param }: Shape, path: string, why: string): RingletError {
  const place = path.length > 300 ? `${path.slice(0, 150)}…${path.slice(-150)}` : path;
  return invalid(`Invalid schema for ${owner} at ${place}: ${why}.`, { param, code: "invalid_json_schema" });
}
