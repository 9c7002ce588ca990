import type { Span } from "../location.js";
import type { Read } from "../store.js";
import type { Grid, Levels } from "./levels.js";

/** Rows `from` up to `to` of a tensor that is read as rows of `columns` values. */
export interface Rows {
  readonly from: number;
  readonly to: number;
  readonly columns: number;
}

/** A way to store rows so that each is a run of bytes which needs nothing else to be read. */
export interface RowFormat {
  bytesOf(values: number): number;
  decode(bytes: Uint8Array): Float32Array;
}

interface Stored {
  /** All of the tensor's bytes. */
  readonly spans: readonly Span[];
  /** Those of its spans that are read whole each time, whichever rows are asked for. */
  readonly shared?: readonly Span[];
  /** Set when the tensor is one span of rows in this format. */
  readonly rowFormat?: RowFormat;
}

/** Both kinds yield whole rows, a few at a time. What one yields is valid until the next is asked for. */
export interface FloatEncoding extends Stored {
  readonly grid?: undefined;
  floats(read: Read, rows: Rows): AsyncIterable<Float32Array>;
}

export interface GridEncoding extends Stored {
  readonly grid: Grid;
  levels(read: Read, rows: Rows): AsyncIterable<Levels>;
}

/** How one tensor's values follow from its bytes. */
export type Encoding = FloatEncoding | GridEncoding;
