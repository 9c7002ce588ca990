/** An object in JSON's sense: neither null nor a list. */
export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** PHP writes an empty map as `[]`. */
export function isEmptyMap(value: unknown): boolean {
  return Array.isArray(value) && value.length === 0;
}
