// Schemas for a body's collections. Zod checks every element, and keeps an issue for each bad one, before it looks at
// the length. These count first, and stop at the first bad element.
import { z } from "zod";
import { isEmptyMap, isObject } from "../../shared/is-object.js";

/** More than a body of 4 MiB has room for. */
const MAX_TOKEN_IDS = 2 ** 21;

interface Length {
  readonly min?: number;
  readonly max: number;
}

function tooMany(context: z.RefinementCtx, input: unknown, maximum: number): never {
  context.addIssue({ code: "too_big", origin: "array", maximum, input });
  return z.NEVER;
}

function wrongType(context: z.RefinementCtx, input: unknown, expected: "array" | "object"): never {
  context.addIssue({ code: "invalid_type", expected, input });
  return z.NEVER;
}

/** Reports, in zod's words, why `schema` refuses the value at `path`. */
function badElement(context: z.RefinementCtx, schema: z.ZodType, value: unknown, path: PropertyKey[]): never {
  for (const issue of schema.safeParse(value, { reportInput: true }).error?.issues ?? [])
    context.addIssue({ ...issue, path: [...path, ...issue.path] });
  return z.NEVER;
}

/** Checks a value with `read`, and appears in the OpenAPI document as `like`. */
function checked<Value>(like: z.ZodType, read: (input: unknown, context: z.RefinementCtx) => Value): z.ZodType<Value> {
  const { $schema, id, ...description } = z.toJSONSchema(like, { io: "input", unrepresentable: "any" });
  return z.unknown().transform(read).meta(description);
}

function boundedList<Item>(
  item: z.ZodType,
  { min = 0, max }: Length,
  read: (elements: unknown[], context: z.RefinementCtx) => Item[],
): z.ZodType<Item[]> {
  return checked(z.array(item).min(min).max(max), (input, context) => {
    if (!Array.isArray(input)) return wrongType(context, input, "array");
    if (input.length > max) return tooMany(context, input, max);
    if (input.length < min) context.addIssue({ code: "too_small", origin: "array", minimum: min, input });
    return read(input, context);
  });
}

export function list<Item>(item: z.ZodType<Item>, length: Length): z.ZodType<Item[]> {
  return boundedList(item, length, (elements, context) => {
    const items: Item[] = [];
    for (const [index, element] of elements.entries()) {
      const result = item.safeParse(element);
      if (!result.success) return badElement(context, item, element, [index]);
      items.push(result.data);
    }
    return items;
  });
}

/** A body can hold millions of ids, and checking each with zod would hold the event loop. So zod sees only a bad one. */
export function tokenIds({ min, max = MAX_TOKEN_IDS }: Partial<Length>, least = 0): z.ZodType<number[]> {
  const id = z.int().min(least);
  const isTokenId = (value: unknown): value is number =>
    typeof value === "number" && Number.isSafeInteger(value) && value >= least;
  return boundedList(id, { min, max }, (elements, context) => {
    if (elements.every(isTokenId)) return elements;
    const index = elements.findIndex((element) => !isTokenId(element));
    return badElement(context, id, elements[index], [index]);
  });
}

/** For a field that takes a text, token ids, or a list of either. A list of over `max` is refused before `field` is tried. */
export function atMostInputs<Value>(max: number, field: z.ZodType<Value>): z.ZodType<Value> {
  return z.preprocess((input, context) => {
    const isTooLong = Array.isArray(input) && typeof input[0] !== "number" && input.length > max;
    return isTooLong ? tooMany(context, input, max) : input;
  }, field);
}

/** An object from token ids to numbers, as a list. Like `tokenIds`, it leaves zod out until an entry is bad. */
export function tokenBiases(bias: z.ZodNumber, max: number): z.ZodType<{ token: number; bias: number }[]> {
  const tokenId = /^\d{1,9}$/;
  const record = z.record(z.string().regex(tokenId), bias, "Keys must be token ids").meta({ maxProperties: max });
  const [least, most] = [bias.minValue ?? -Infinity, bias.maxValue ?? Infinity];
  return checked(record, (input, context) => {
    if (isEmptyMap(input)) return [];
    if (!isObject(input)) return wrongType(context, input, "object");
    const keys = Object.keys(input);
    if (keys.length > max) return tooMany(context, input, max);
    const biases = [];
    for (const key of keys) {
      const value = input[key];
      const valid = tokenId.test(key) && typeof value === "number" && value >= least && value <= most;
      // Zod passes over a key named __proto__, so it is shown that one under another name.
      if (!valid) return badElement(context, record, { [key.replace("__proto__", "proto")]: value }, []);
      biases.push({ token: Number(key), bias: value });
    }
    return biases;
  });
}

/** An object that is passed on as it is, and so is not walked. */
export const jsonObject = checked(z.looseObject({}), (input, context) => {
  if (isEmptyMap(input)) return {};
  return isObject(input) ? input : wrongType(context, input, "object");
});
