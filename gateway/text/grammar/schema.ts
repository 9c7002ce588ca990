// The grammar engine skips some keywords silently. This rewrites a JSON Schema into one that it does enforce, allowing
// no value that the original forbids, and names each keyword for which that cannot be done.

import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import { rangePlaceholder } from "./number-range.js";

export type JsonSchema = Record<string, unknown>;

const MAX_SCHEMA_NODES = 2000;
const MAX_SCHEMA_DEPTH = 24;
/** Counted repeats take the engine time and memory in proportion. */
const MAX_COUNT = 256;
const FORMATS = ["date", "time", "date-time", "uuid", "ipv4"];
const ESCAPE = String.raw`\\[dw.\-+*?()[\]{}|^$/]`;
const CLASS = String.raw`\[-?(?:[A-Z]-[A-Z]|[a-z]-[a-z]|\d-\d|${ESCAPE}|[^\\"\]^\-\p{Cc}])+-?\]`;
/** Patterns that do not look around, and cannot match what JSON must escape: a quote, a backslash or a control character. */
const SAFE_PATTERN = new RegExp(String.raw`^(?:${ESCAPE}|${CLASS}|\((?:\?:|(?!\?))|[^\\".[(\p{Cc}])*$`, "u");

const KEYWORDS_OF_TYPE: Record<string, readonly string[]> = {
  object: ["properties", "required", "additionalProperties"],
  array: ["items", "prefixItems", "minItems", "maxItems"],
  string: ["minLength", "maxLength", "pattern"],
  integer: ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
};
const NEVER_ENFORCED =
  `multipleOf uniqueItems not if contains minProperties maxProperties propertyNames patternProperties
  dependentRequired dependentSchemas dependencies unevaluatedProperties unevaluatedItems $dynamicRef`.split(/\s+/);
const COMBINATORS = ["$ref", "const", "enum", "anyOf", "oneOf", "allOf"];

const members = z.record(z.string(), z.unknown());
const count = z.int().min(0).optional();
const bound = z.number().optional();
const fields = z.looseObject({
  $ref: z
    .string()
    .regex(/^#(\/(\$defs|definitions)\/[^/]+)?$/, "only #, #/$defs/NAME and #/definitions/NAME can be referred to")
    .optional(),
  $defs: members.optional(),
  definitions: members.optional(),
  type: z.union([z.string().transform((type) => [type]), z.array(z.string())]).optional(),
  anyOf: z.array(z.unknown()).optional(),
  oneOf: z.array(z.unknown()).optional(),
  allOf: z.array(z.unknown()).optional(),
  properties: members.optional(),
  required: z.array(z.string()).optional(),
  prefixItems: z.array(z.unknown()).optional(),
  pattern: z.string().optional(),
  ...{ minItems: count, maxItems: count, minLength: count, maxLength: count },
  ...{ minimum: bound, maximum: bound, exclusiveMinimum: bound, exclusiveMaximum: bound },
});
type Fields = z.infer<typeof fields>;

class Narrowing {
  readonly unenforced = new Set<string>();
  private nodes = 0;

  constructor(private readonly param: string) {}

  narrow(schema: unknown, depth: number): JsonSchema {
    if (++this.nodes > MAX_SCHEMA_NODES || depth > MAX_SCHEMA_DEPTH) {
      throw this.refuse(`it may have ${MAX_SCHEMA_NODES} subschemas, nested ${MAX_SCHEMA_DEPTH} deep, at most`);
    }
    if (schema === false) this.unenforced.add("false");
    const parsed = fields.safeParse(typeof schema === "boolean" ? {} : schema);
    if (!parsed.success)
      throw this.refuse(`${quote(parsed.error.issues[0].path.join("."))}: ${parsed.error.issues[0].message}`);
    const s = parsed.data;
    const inner = (value: unknown): JsonSchema => this.narrow(value, depth + 1);
    // Every key is a string already, and zod says so of every record.
    const trivial = (keyword: string): boolean =>
      keyword === "propertyNames"
        ? quote(s[keyword]) === '{"type":"string"}'
        : s[keyword] === false && keyword === "uniqueItems";
    this.skip(
      s,
      NEVER_ENFORCED.filter((keyword) => !trivial(keyword)),
    );
    const definitions =
      depth === 0 ? { $defs: mapValues(s.$defs, inner), definitions: mapValues(s.definitions, inner) } : {};
    return { ...definitions, ...(this.combined(s, inner) ?? this.typed(s, inner)) };
  }

  private refuse(why: string): Error {
    return invalid(`Invalid schema for '${this.param}': ${why}.`, { param: this.param, code: "invalid_json_schema" });
  }

  private skip(s: Fields, keywords: readonly string[]): void {
    for (const keyword of keywords) if (s[keyword] !== undefined) this.unenforced.add(keyword);
  }

  /** The engine follows one of these and ignores whatever stands beside it. */
  private combined(s: Fields, inner: (value: unknown) => JsonSchema): JsonSchema | undefined {
    const [keyword, ...others] = COMBINATORS.filter((name) => s[name] !== undefined);
    if (!keyword) return undefined;
    this.skip(s, [...others, ...Object.values(KEYWORDS_OF_TYPE).flat()]);
    if (keyword === "oneOf" || (s.allOf?.length ?? 1) > 1) this.skip(s, [keyword]);
    const branches = s.anyOf ?? s.oneOf ?? s.allOf?.slice(0, 1);
    return branches && keyword.endsWith("Of") ? { anyOf: branches.map(inner) } : { [keyword]: s[keyword] };
  }

  private typed(s: Fields, inner: (value: unknown) => JsonSchema): JsonSchema {
    const implied = Object.keys(KEYWORDS_OF_TYPE).filter((type) =>
      KEYWORDS_OF_TYPE[type].some((keyword) => keyword in s),
    );
    const each = (s.type ?? implied).map((type): JsonSchema => {
      if (type === "object") return this.object(s, inner);
      if (type === "array") return this.array(s, inner);
      if (type === "string") return this.string(s);
      return type === "integer" || type === "number" ? numeric(type, s) : { type };
    });
    return each.length > 1 ? { anyOf: each } : (each[0] ?? {});
  }

  private object(s: Fields, inner: (value: unknown) => JsonSchema): JsonSchema {
    const { required = [], additionalProperties = true } = s;
    const unlisted = required.filter((name) => !Object.hasOwn(s.properties ?? {}, name));
    const properties = { ...s.properties, ...Object.fromEntries(unlisted.map((name) => [name, additionalProperties])) };
    // Extra keys could repeat a listed one with another type, so they are allowed only where none is listed.
    const entries = Object.entries(properties).map(([key, value]) => [escapeKey(key), inner(value)]);
    if (entries.length > 0)
      return { type: "object", properties: Object.fromEntries(entries), required: required.map(escapeKey) };
    return { type: "object", additionalProperties: additionalProperties !== false && inner(additionalProperties) };
  }

  private array(s: Fields, inner: (value: unknown) => JsonSchema): JsonSchema {
    const { prefixItems, items = true } = s;
    if (!prefixItems) return { type: "array", items: inner(items), ...this.counts(s, ["minItems", "maxItems"]) };
    if ((s.minItems ?? 0) > prefixItems.length) this.skip(s, ["minItems"]);
    return { type: "array", prefixItems: prefixItems.slice(0, s.maxItems).map(inner), items: false };
  }

  private string(s: Fields): JsonSchema {
    if (s.pattern !== undefined && s.pattern.length <= MAX_COUNT && SAFE_PATTERN.test(s.pattern)) {
      this.skip(s, ["minLength", "maxLength"]);
      return { type: "string", pattern: s.pattern };
    }
    this.skip(s, ["pattern"]);
    const lengths = this.counts(s, ["minLength", "maxLength"]);
    const format = Object.keys(lengths).length === 0 ? FORMATS.find((name) => name === s.format) : undefined;
    return { type: "string", ...lengths, format };
  }

  private counts(s: Fields, keywords: readonly string[]): JsonSchema {
    const small = keywords.filter((keyword) => Number(s[keyword]) <= MAX_COUNT);
    this.skip(
      s,
      keywords.filter((keyword) => !small.includes(keyword)),
    );
    return Object.fromEntries(small.map((keyword) => [keyword, s[keyword]]));
  }
}

/** The engine pastes a key into its grammar as it is, so it is escaped here: for JSON, and then for the grammar. */
function escapeKey(key: string): string {
  const escaped = (text: string): string => JSON.stringify(text).slice(1, -1);
  return escaped(escaped(key));
}

function mapValues(
  record: Record<string, unknown> | undefined,
  map: (value: unknown) => JsonSchema,
): JsonSchema | undefined {
  return record && Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value)]));
}

/** The least value that a lower bound allows. The engine ignores a lone bound, so a missing one is supplied. */
function least(inclusive = -Infinity, exclusive = -Infinity): number {
  const above = Number.isFinite(exclusive)
    ? exclusive + Math.max(Math.abs(exclusive) * Number.EPSILON, Number.MIN_VALUE)
    : exclusive;
  // A bound past the limit stays past it, so that nothing satisfies it.
  return Math.min(Math.max(-Number.MAX_SAFE_INTEGER, inclusive, above), Number.MAX_SAFE_INTEGER + 1);
}

function numeric(type: "integer" | "number", s: Fields): JsonSchema {
  if (!KEYWORDS_OF_TYPE.integer.some((keyword) => keyword in s)) return { type };
  const minimum = least(s.minimum, s.exclusiveMinimum);
  const maximum = -least(-(s.maximum ?? Infinity), -(s.exclusiveMaximum ?? Infinity));
  return type === "integer"
    ? { type, minimum: Math.ceil(minimum), maximum: Math.floor(maximum) }
    : { const: rangePlaceholder(minimum, maximum) };
}

/** A schema as the grammar enforces it, and as the finished value is checked against it. */
export interface Shape {
  readonly narrowed: JsonSchema;
  readonly original: JsonSchema;
}

export function shapeOf(original: JsonSchema, strict: boolean, param: string): Shape {
  const narrowing = new Narrowing(param);
  const narrowed = narrowing.narrow(original, 0);
  if (strict && narrowing.unenforced.size > 0) {
    const names = [...narrowing.unenforced].map((keyword) => `'${keyword}'`).join(", ");
    const message = `Invalid schema for '${param}': ${names} cannot be enforced as used here. Remove it, or set strict to false to have it only checked.`;
    throw invalid(message, { param, code: "invalid_json_schema" });
  }
  return { narrowed, original };
}
