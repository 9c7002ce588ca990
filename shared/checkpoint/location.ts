// Where a tensor lies in a model's files, and how it differs there from what transformers would load.
import { z } from "zod";

const count = z.int().min(0);

/** One path segment or several, none of which can leave the model's folder. */
export const fileNameSchema = z.string().regex(/^\w[\w.+-]*(\/\w[\w.+-]*)*$/, "not a plain file name");

export const locationSchema = z.object({
  file: fileNameSchema,
  /** The name of its encoding. */
  dtype: z.string(),
  /** As transformers has it. */
  shape: z.array(count),
  offset: count,
  /** Set when its rows are the columns of `shape`. */
  flipped: z.boolean().optional(),
  /** Set when each run of this many rows is stored with its two halves in alternation. */
  interleaved: count.optional(),
  /** Set when this has been added to every value. */
  added: z.number().optional(),
});
export type TensorLocation = z.infer<typeof locationSchema>;

/** Some bytes of a file. */
export interface Span {
  readonly file: string;
  readonly start: number;
  readonly end: number;
}

export function bySpan(a: Span, b: Span): number {
  return a.file.localeCompare(b.file) || a.start - b.start;
}

export function valuesIn(shape: readonly number[]): number {
  return shape.reduce((values, size) => values * size, 1);
}
