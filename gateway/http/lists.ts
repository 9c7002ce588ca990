// Schemas for a body's collections. Zod checks every element and keeps an issue for each bad one before it looks at
// the length. These count first, and let it see nothing past the first bad element.
import { z } from "zod";
import { isObject } from "../../shared/is-object.js";

/** More than a body has room for. */
const MAX_TOKEN_IDS = 2 ** 21;

export function tooMany(context: z.RefinementCtx, input: unknown, maximum: number): never {
  context.addIssue({ code: "too_big", origin: "array", maximum, input });
  return z.NEVER;
}

function wrongType(context: z.RefinementCtx, input: unknown, expected: "array" | "object"): never {
  context.addIssue({ code: "invalid_type", expected, input });
  return z.NEVER;
}

export function list<Item>(item: z.ZodType<Item>, { min = 0, max }: { min?: number; max: number }): z.ZodType<Item[]> {
  return z.preprocess((input, context) => {
    if (!Array.isArray(input)) return input;
    if (input.length > max) return tooMany(context, input, max);
    const firstBad = input.findIndex((element) => !z.validate(item, element));
    return firstBad < 0 ? input : input.slice(0, firstBad + 1);
  }, z.array(item).min(min).max(max));
}

/** A body can hold millions of these, and zod takes half a second for each million. So it sees only a bad one. */
export function tokenIds({ min = 0, max = MAX_TOKEN_IDS }: { min?: number; max?: number }): z.ZodType<number[]> {
  const id = z.int().min(0);
  return z
    .unknown()
    .transform((input, context) => {
      if (!Array.isArray(input)) return wrongType(context, input, "array");
      if (input.length > max) return tooMany(context, input, max);
      if (input.length < min) context.addIssue({ code: "too_small", origin: "array", minimum: min, input });
      const firstBad = input.findIndex((element) => !Number.isSafeInteger(element) || element < 0);
      const issue = firstBad < 0 ? undefined : id.safeParse(input[firstBad], { reportInput: true }).error?.issues[0];
      if (issue) context.addIssue({ ...issue, path: [firstBad] });
      return input;
    })
    .meta({ type: "array", items: { type: "integer", minimum: 0 }, minItems: min, maxItems: max });
}

export function dictionary<Value>(
  key: z.ZodString,
  value: z.ZodType<Value>,
  { max, badKey }: { max: number; badKey: string },
): z.ZodType<Record<string, Value>> {
  return z.preprocess(
    (input, context) => {
      if (!isObject(input)) return input;
      const keys = Object.keys(input);
      if (keys.length > max) return tooMany(context, input, max);
      const firstBad = keys.find((name) => !z.validate(key, name) || !z.validate(value, input[name]));
      return firstBad === undefined ? input : { [firstBad]: input[firstBad] };
    },
    z.record(key, value, badKey).meta({ maxProperties: max }),
  );
}

/** An object that is passed on as it is, and so is not walked. */
export const jsonObject = z
  .unknown()
  .transform((input, context) => (isObject(input) ? input : wrongType(context, input, "object")))
  .meta({ type: "object" });
