import { z } from "zod";
import { parseAs } from "../../errors.js";
import type { Metadata } from "./header.js";

/** The keys that begin with `prefix` and a dot, under the rest of their names. */
export function readKeys<Shape extends z.ZodRawShape>(
  metadata: Metadata,
  prefix: string,
  shape: Shape,
  what = `the header's ${prefix}`,
): z.infer<z.ZodObject<Shape>> {
  const own = Object.keys(shape).map((key) => [key, metadata[`${prefix}.${key}`]]);
  return parseAs(z.object(shape), Object.fromEntries(own), what);
}

/** A float32 such as 0.000009999999747378752 was 0.00001 in the config that it came from. */
export const positiveFloat = z
  .number()
  .positive()
  .transform((value) => Number(value.toPrecision(7)));
