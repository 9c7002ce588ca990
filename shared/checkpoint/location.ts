// Where a tensor lies in a model's files, and how it differs there from what transformers would load.
import { z } from "zod";

const count = z.int().min(0);

/** One path segment or several, none of which can leave the model's folder. */
export const fileNameSchema = z.string().regex(/^\w[\w.+-]*(\/\w[\w.+-]*)*$/, "not a plain file name");

/** Another tensor of the files, which a packed one needs. Its shape follows from that one's. */
const pieceSchema = z.object({ file: fileNameSchema, dtype: z.string(), offset: count, bytes: count });
export type Piece = z.infer<typeof pieceSchema>;

/** How a quantised matrix in safetensors gets from its levels to its values. */
const packingSchema = z.object({
  bits: z.int().min(1).max(8),
  /** The rows and columns that share a scale. Those at the matrix's far edges may be cut short. */
  tile: z.tuple([z.int().min(1), z.int().min(1)]),
  scales: pieceSchema,
  zeros: pieceSchema.optional(),
  offsets: pieceSchema.optional(),
  /** The group of each column: `g_idx`. */
  groups: pieceSchema.optional(),
  /** Set when `zeros` differ. Otherwise they must all be the middle level. */
  asymmetric: z.boolean().optional(),
  /** Set when `groups` may be in any order. */
  reordered: z.boolean().optional(),
  /** Set when `zeros` are stored less 1, as GPTQ's first version has them. */
  zerosLessOne: z.boolean().optional(),
  /** Set when it is to be read as rows of another length than its own. */
  flat: z.boolean().optional(),
});
export type Packing = z.infer<typeof packingSchema>;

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
  /** Set when its rows are every other one of a tensor that has twice as many, from this one on. */
  alternate: z.literal([0, 1]).optional(),
  /** Set when this has been added to every value. */
  added: z.number().optional(),
  /** Set when each value x is stored as −exp(x). */
  negatedExp: z.boolean().optional(),
  /** Set when the second axis of `shape`, a convolution's input channels, is stored last. */
  channelsLast: z.boolean().optional(),
  /** Set when it is a convolution over two frames, and `offset` has only the first: where the second lies. */
  secondFrame: count.optional(),
  /** Set when `offset` is that of its levels, and the rest of it is in other tensors. */
  packing: packingSchema.optional(),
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
