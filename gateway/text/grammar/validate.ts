// Whether a whole value satisfies a schema. It is asked as a value closes, about what could not be decided earlier.
import { isObject } from "../../../shared/is-object.js";
import { isMultiple } from "./json-number.js";
import { canonical, type Schema, type Type } from "./schema.js";

function typeOf(value: unknown): Type {
  if (typeof value === "number") return Number.isInteger(value) ? "integer" : "number";
  if (typeof value === "string") return "string";
  if (typeof value === "boolean") return "boolean";
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : "object";
}

function within(value: number, min = -Infinity, max = Infinity): boolean {
  return min <= value && value <= max;
}

/** The schemas for a property's value, from the keywords of `schema` itself. */
export function schemasForKey(schema: Schema, key: string): Schema[] {
  const listed = schema.properties?.get(key);
  const matched = schema.patternProperties?.filter(([pattern]) => pattern.test(key)).map(([, inner]) => inner) ?? [];
  if (listed) return [listed, ...matched];
  return matched.length === 0 && schema.additionalProperties ? [schema.additionalProperties] : matched;
}

export function schemaForItem(schema: Schema, index: number): Schema | undefined {
  return schema.prefixItems?.[index] ?? schema.items;
}

/** `schema`, and the schemas combined in it that `value` satisfies. */
function applying(schema: Schema, value: unknown): Schema[] {
  const { allOf = [], anyOf = [], oneOf = [] } = schema;
  const chosen = [...anyOf, ...oneOf].filter((each) => satisfies(value, each));
  return [schema, ...[...allOf, ...chosen].flatMap((each) => applying(each, value))];
}

function arraySatisfies(items: readonly unknown[], schema: Schema): boolean {
  const { contains, unevaluatedItems } = schema;
  if (!within(items.length, schema.minItems, schema.maxItems)) return false;
  if (schema.uniqueItems && new Set(items.map(canonical)).size < items.length) return false;
  const found = contains && items.filter((item) => satisfies(item, contains.schema));
  if (found && !within(found.length, contains.min, contains.max)) return false;
  const others = unevaluatedItems && applying(schema, items).slice(1);
  return items.every((item, index) => {
    const evaluates = (other: Schema): unknown =>
      schemaForItem(other, index) ?? (other.contains && satisfies(item, other.contains.schema));
    const evaluated = others?.some((other) => other.unevaluatedItems ?? evaluates(other)) || found?.includes(item);
    const inner = schemaForItem(schema, index) ?? (evaluated ? undefined : unevaluatedItems);
    return !inner || satisfies(item, inner);
  });
}

function objectSatisfies(object: Record<string, unknown>, schema: Schema): boolean {
  const { required = [], propertyNames, unevaluatedProperties } = schema;
  const keys = Object.keys(object);
  if (!within(keys.length, schema.minProperties, schema.maxProperties)) return false;
  if (!required.every((key) => Object.hasOwn(object, key))) return false;
  const others = unevaluatedProperties && applying(schema, object).slice(1);
  return keys.every((key) => {
    if (propertyNames && !satisfies(key, propertyNames)) return false;
    const inner = schemasForKey(schema, key);
    const evaluated = others?.some((other) => other.unevaluatedProperties ?? schemasForKey(other, key).length > 0);
    if (unevaluatedProperties && inner.length === 0 && !evaluated) inner.push(unevaluatedProperties);
    return inner.every((each) => satisfies(object[key], each));
  });
}

function ownKeywordsHold(value: unknown, schema: Schema): boolean {
  if (schema.types && !schema.types.includes(typeOf(value))) return false;
  if (schema.values && !schema.values.has(canonical(value))) return false;
  if (schema.excluded?.has(canonical(value))) return false;
  if (typeof value === "number")
    return (
      within(value, schema.minimum, schema.maximum) && (!schema.multipleOf || isMultiple(value, schema.multipleOf))
    );
  if (typeof value === "string") {
    const { minLength, maxLength, pattern, forbiddenPattern } = schema;
    const fits = (minLength ?? maxLength) === undefined || within([...value].length, minLength, maxLength);
    return fits && (pattern?.test(value) ?? true) && !forbiddenPattern?.test(value);
  }
  if (Array.isArray(value)) return arraySatisfies(value, schema);
  return !isObject(value) || objectSatisfies(value, schema);
}

/** Answers for arrays and objects, without which nested choices would take exponential time. */
const verdicts = new WeakMap<object, Map<Schema, boolean>>();

export function satisfies(value: unknown, schema: Schema): boolean {
  const { allOf, anyOf, oneOf, not } = schema;
  const holds = (inner: Schema): boolean => satisfies(value, inner);
  const decide = (): boolean =>
    ownKeywordsHold(value, schema) &&
    (allOf?.every(holds) ?? true) &&
    (anyOf?.some(holds) ?? true) &&
    (oneOf?.filter(holds).length ?? 1) === 1 &&
    !(not && holds(not));
  if (typeof value !== "object" || value === null) return decide();
  const known = verdicts.get(value) ?? new Map<Schema, boolean>();
  verdicts.set(value, known);
  const verdict = known.get(schema) ?? decide();
  known.set(schema, verdict);
  return verdict;
}
