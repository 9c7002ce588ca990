// The files beside config.json that also decide what a model is.
import { z } from "zod";
import { parseAs } from "../errors.js";

/** Parsed, by file name. */
export type Companions = Readonly<Record<string, unknown>>;

/** An absent file reads as an empty one. */
export function readCompanion<Shape extends z.ZodRawShape>(
  companions: Companions,
  file: string,
  shape: Shape,
): z.infer<z.ZodObject<Shape>> {
  return parseAs(z.object(shape), companions[file] ?? {}, file);
}
