// Reads a JSON Schema of any draft, and refuses one that is malformed by its path.
import { messageOf, type RingletError } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import { isEmptyMap, isObject } from "../../../shared/is-object.js";
import { childAt, childPath, keysIn } from "../json-pointer.js";
import { above } from "./json-number.js";
import { Pattern } from "./pattern.js";
import {
  ANY,
  type JsonSchema,
  type Keywords,
  NEVER,
  refusal,
  type Schema,
  type Shape,
  schemaOf,
  TYPES,
  type Type,
  valuesOf,
} from "./schema.js";

const KEYWORDS_OF_TYPE: readonly (readonly [Type, readonly string[]])[] = [
  ["object", ["properties", "required", "additionalProperties", "patternProperties", "propertyNames"]],
  ["array", ["items", "prefixItems", "minItems", "maxItems", "contains"]],
  ["string", ["minLength", "maxLength", "pattern"]],
  ["number", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]],
];

/** The keywords of one schema. A keyword that is null is taken to be absent. */
class Fields {
  constructor(
    private readonly reader: Reader,
    readonly raw: JsonSchema,
    private readonly path: string,
  ) {}

  refuse(key: string, why: string): RingletError {
    return refusal(this.reader.shape, childPath(this.path, key), why);
  }

  get<T>(key: string, expected: string, is: (value: unknown) => value is T): T | undefined {
    const value = this.raw[key] ?? undefined;
    if (value === undefined || is(value)) return value;
    throw this.refuse(key, `it is ${quote(value)}. Make it ${expected}`);
  }

  text(key: string): string | undefined {
    return this.get(key, "a string", (value) => typeof value === "string");
  }

  number(key: string): number | undefined {
    return this.get(key, "a number", (value) => typeof value === "number");
  }

  count(key: string): number | undefined {
    const isCount = (value: unknown): value is number => Number.isInteger(value) && Number(value) >= 0;
    return this.get(key, "a whole number, 0 or more", isCount);
  }

  list(key: string): unknown[] | undefined {
    return this.get(key, "an array", Array.isArray);
  }

  entries(key: string): [string, unknown][] {
    if (isEmptyMap(this.raw[key])) return [];
    return Object.entries(this.get(key, "an object", isObject) ?? {});
  }

  names(key: string, value: unknown): string[] {
    if (Array.isArray(value) && value.every((name) => typeof name === "string")) return value;
    throw this.refuse(key, `it has ${quote(value)}. Make that an array of property names`);
  }

  pattern(key: string, source: string): Pattern {
    try {
      return this.reader.pattern(source);
    } catch (error) {
      const why = messageOf(error).split(": ").at(-1);
      throw this.refuse(key, `${quote(source)} cannot be read (${why}). Write it as a JavaScript regular expression`);
    }
  }

  schema(key: string): Schema | undefined {
    return (this.raw[key] ?? undefined) === undefined ? undefined : this.inner(this.raw[key], key);
  }

  schemas(key: string): Schema[] | undefined {
    return this.list(key)?.map((raw, index) => this.inner(raw, key, index));
  }

  inner(raw: unknown, ...keys: (string | number)[]): Schema {
    return this.reader.read(raw, keys.reduce(childPath, this.path));
  }
}

function typesIn(fields: Fields): Type[] | undefined {
  const { type, nullable } = fields.raw;
  if (type === undefined || type === null) return undefined;
  const types = [type].flat().map((name) => {
    const known = TYPES.find((each) => each === String(name).toLowerCase());
    if (!known) throw fields.refuse("type", `${quote(name)} is not a type. Use one of ${TYPES.join(", ")}`);
    return known;
  });
  if (types.includes("number")) types.push("integer");
  // OpenAPI 3.0's way to allow null.
  if (nullable === true) types.push("null");
  return types;
}

/** The least number allowed; with `sign` -1, the greatest. Draft 4 makes a bound exclusive with a flag. */
function boundIn(fields: Fields, inclusiveKey: string, exclusiveKey: string, sign: number): number | undefined {
  const inclusive = fields.number(inclusiveKey);
  const flag = fields.raw[exclusiveKey];
  const exclusive = typeof flag === "boolean" ? (flag ? inclusive : undefined) : fields.number(exclusiveKey);
  if (exclusive === undefined) return inclusive;
  return sign * Math.max(above(sign * exclusive), sign * (inclusive ?? exclusive));
}

function scalarKeywords(fields: Fields): Keywords {
  const multipleOf = fields.number("multipleOf");
  if (multipleOf !== undefined && multipleOf <= 0)
    throw fields.refuse("multipleOf", `it is ${multipleOf}. Make it greater than 0`);
  const pattern = fields.text("pattern");
  return {
    minimum: boundIn(fields, "minimum", "exclusiveMinimum", 1),
    maximum: boundIn(fields, "maximum", "exclusiveMaximum", -1),
    multipleOf,
    minLength: fields.count("minLength"),
    maxLength: fields.count("maxLength"),
    pattern: pattern === undefined ? undefined : fields.pattern("pattern", pattern),
    format: fields.text("format"),
  };
}

function arrayKeywords(fields: Fields): Keywords {
  // Before the 2020 draft, a tuple was an array under `items`.
  const { items } = fields.raw;
  const oldTuple = Array.isArray(items) && (!isEmptyMap(items) || "additionalItems" in fields.raw);
  const contains = fields.schema("contains");
  return {
    prefixItems: fields.schemas(oldTuple ? "items" : "prefixItems"),
    items: fields.schema(oldTuple ? "additionalItems" : "items"),
    unevaluatedItems: fields.schema("unevaluatedItems"),
    minItems: fields.count("minItems"),
    maxItems: fields.count("maxItems"),
    uniqueItems: fields.raw.uniqueItems === true || undefined,
    contains: contains && {
      schema: contains,
      min: fields.count("minContains") ?? 1,
      max: fields.count("maxContains") ?? Infinity,
    },
  };
}

function objectKeywords(fields: Fields): Keywords {
  const { required, discriminator } = fields.raw;
  const properties = fields.entries("properties");
  const patterns = fields.entries("patternProperties");
  const names = [
    ...(typeof required === "boolean" ? [] : fields.names("required", required ?? [])),
    // Draft 3 marks the property itself.
    ...properties.filter(([, raw]) => isObject(raw) && raw.required === true).map(([name]) => name),
    // Pydantic needs a union's tag even where the tag has a default, and so is not listed as required.
    ...(isObject(discriminator) && typeof discriminator.propertyName === "string" ? [discriminator.propertyName] : []),
  ];
  const members = properties.map(([name, raw]) => [name, fields.inner(raw, "properties", name)] as const);
  const matched = patterns.map(
    ([source, raw]) =>
      [fields.pattern("patternProperties", source), fields.inner(raw, "patternProperties", source)] as const,
  );
  return {
    properties: members.length > 0 ? new Map(members) : undefined,
    patternProperties: matched.length > 0 ? matched : undefined,
    additionalProperties: fields.schema("additionalProperties"),
    unevaluatedProperties: fields.schema("unevaluatedProperties"),
    propertyNames: fields.schema("propertyNames"),
    required: names.length > 0 ? names : undefined,
    minProperties: fields.count("minProperties"),
    maxProperties: fields.count("maxProperties"),
  };
}

function conditional(condition: Schema, met = ANY, unmet = ANY): Schema {
  const otherwise = schemaOf({ allOf: [schemaOf({ not: condition }), unmet] });
  return schemaOf({ anyOf: [schemaOf({ allOf: [condition, met] }), otherwise] });
}

/** `if` and the keywords for dependencies, as choices between two cases. */
function conditionsIn(fields: Fields): Schema[] {
  const condition = fields.schema("if");
  const dependencies = ["dependencies", "dependentRequired", "dependentSchemas"].flatMap((key) =>
    fields.entries(key).map(([name, raw]) => {
      const needed = Array.isArray(raw) ? schemaOf({ required: fields.names(key, raw) }) : fields.inner(raw, key, name);
      return conditional(schemaOf({ types: ["object"], required: [name] }), needed);
    }),
  );
  if (!condition) return dependencies;
  return [...dependencies, conditional(condition, fields.schema("then"), fields.schema("else"))];
}

class Reader {
  private readonly schemas = new Map<JsonSchema, Schema>();
  private readonly patterns = new Map<string, Pattern>();
  private named: Map<string, { raw: unknown; path: string }> | undefined;

  constructor(readonly shape: Shape) {}

  pattern(source: string): Pattern {
    const pattern = this.patterns.get(source) ?? new Pattern(source);
    this.patterns.set(source, pattern);
    return pattern;
  }

  read(raw: unknown, path: string): Schema {
    if (typeof raw === "boolean") return raw ? ANY : NEVER;
    if (isEmptyMap(raw)) return ANY;
    if (!isObject(raw))
      throw refusal(this.shape, path, `${quote(raw)} is not a schema. Write an object, such as {"type": "string"}`);
    const known = this.schemas.get(raw);
    if (known) return known;
    // It is filled in afterwards, since what it holds may refer back to it.
    const schema = schemaOf({ path });
    this.schemas.set(raw, schema);
    const fields = new Fields(this, raw, path);
    const listed = fields.list("enum");
    const allOf = [
      ...["$ref", "$dynamicRef", "$recursiveRef"].flatMap((key) => this.referent(fields, key) ?? []),
      ...("const" in raw ? [schemaOf({ values: valuesOf([raw.const]) })] : []),
      ...(fields.schemas("allOf") ?? []),
      ...conditionsIn(fields),
    ];
    const keywords: Keywords = {
      types: typesIn(fields),
      implied: KEYWORDS_OF_TYPE.filter(([, keys]) => keys.some((key) => key in raw)).map(([type]) => type),
      values: listed && valuesOf(listed),
      allOf: allOf.length > 0 ? allOf : undefined,
      anyOf: fields.schemas("anyOf"),
      oneOf: fields.schemas("oneOf"),
      not: fields.schema("not"),
    };
    for (const group of [keywords, scalarKeywords(fields), arrayKeywords(fields), objectKeywords(fields)])
      for (const [key, value] of Object.entries(group))
        if (value !== undefined) Object.assign(schema, { [key]: value });
    return schema;
  }

  /** A schema that is part of itself, with no array or object in between, could be neither followed nor checked. */
  checkCycles(): void {
    const finished = new Map<Schema, boolean>();
    const visit = (schema: Schema): void => {
      if (finished.get(schema)) return;
      if (finished.has(schema))
        throw refusal(this.shape, schema.path ?? "#", "it refers to itself. Put the $ref inside a property or an item");
      finished.set(schema, false);
      for (const parts of [schema.allOf, schema.anyOf, schema.oneOf, schema.not && [schema.not]]) parts?.forEach(visit);
      finished.set(schema, true);
    };
    for (const schema of this.schemas.values()) visit(schema);
  }

  private referent(fields: Fields, key: string): Schema | undefined {
    const reference = fields.text(key);
    if (reference === undefined) return undefined;
    const [, base, pointer = ""] = /^(.*?)(?:#(\/.*)?)?$/s.exec(reference) ?? [];
    let { raw, path } = (base === "" ? { raw: this.shape.schema, path: "#" } : this.find(base)) ?? {};
    for (const name of keysIn(pointer)) {
      raw = childAt(raw, name);
      path = childPath(path ?? "", name);
    }
    if (raw !== undefined && path !== undefined) return this.read(raw, path);
    const cure = "Nothing is fetched: put its target under $defs, and refer to it as #/$defs/NAME";
    throw fields.refuse(key, `${quote(reference)} is not in this schema. ${cure}`);
  }

  /** The subschema that has `name` for its `$id`, or after a # for its `$anchor`. */
  private find(name: string): { raw: unknown; path: string } | undefined {
    if (this.named) return this.named.get(name);
    this.named = new Map();
    const places: { raw: unknown; path: string }[] = [{ raw: this.shape.schema, path: "#" }];
    for (const place of places) {
      for (const [key, raw] of Object.entries(place.raw ?? {})) {
        if (typeof raw === "object") places.push({ raw, path: childPath(place.path, key) });
        else if (key === "$id") this.named.set(String(raw).replace(/#$/, ""), place);
        else if (key === "$anchor" || key === "$dynamicAnchor") this.named.set(`#${raw}`, place);
      }
    }
    return this.named.get(name);
  }
}

export function readSchema(given: Shape): Schema {
  const shape = given.isArguments ? { ...given, schema: { ...given.schema, type: "object" } } : given;
  const reader = new Reader(shape);
  const schema = reader.read(shape.schema, "#");
  reader.checkCycles();
  return schema;
}
