// JSON Pointers (RFC 6901), by which a schema's `$ref` and a refusal name a part of the schema.
import { unescape as unescapePercents } from "node:querystring";

/** The keys along a pointer. In a `$ref` it is part of a URL, and so may be percent-encoded. */
export function keysIn(pointer: string): string[] {
  const steps = pointer.split("/").slice(1);
  return steps.map((step) => unescapePercents(step).replaceAll("~1", "/").replaceAll("~0", "~"));
}

/** Undefined unless `value` is an object or an array that has `key` itself. */
export function childAt(value: unknown, key: string): unknown {
  return typeof value === "object" && value !== null && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined;
}

export function childPath(path: string, key: string | number): string {
  return `${path}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;
}
