// A tensor whose rows are every other one of a stored tensor, as gpt-oss keeps its experts' gate and up.
import type { TensorLocation } from "../location.js";
import type { Encoding, Rows } from "./encoding.js";

/** The stored tensor that `location` is half of. */
export function wholeOf({ shape: [rows, ...rest], packing, ...location }: TensorLocation): TensorLocation {
  const whole = packing && { ...packing, scales: { ...packing.scales, bytes: 2 * packing.scales.bytes } };
  return { ...location, shape: [2 * rows, ...rest], packing: whole, alternate: undefined };
}

/** Moves every other run of `length` values to the front, from run `first` on. Returns where they end. */
function everyOther(values: Uint8Array | Float32Array, length: number, first: number): number {
  let end = 0;
  for (let start = first * length; start < values.length; start += 2 * length, end += length) {
    if (length === 1) values[end] = values[start];
    else values.copyWithin(end, start, start + length);
  }
  return end;
}

export function alternating(whole: Encoding, { alternate = 0, flipped }: TensorLocation): Encoding {
  const { spans, shared } = whole;
  // Flipped, its rows are the stored tensor's columns.
  const rowsFor = ({ from, to, columns }: Rows): Rows =>
    flipped ? { from, to, columns: 2 * columns } : { from: 2 * from, to: 2 * to, columns };
  if (!whole.grid) {
    return {
      spans,
      shared,
      async *floats(read, rows) {
        const length = flipped ? 1 : rows.columns;
        let first: number = alternate;
        for await (const values of whole.floats(read, rowsFor(rows))) {
          yield values.subarray(0, everyOther(values, length, first));
          first = (first + values.length / length) % 2;
        }
      },
    };
  }
  const { grid } = whole;
  return {
    spans,
    shared,
    grid,
    async *levels(read, rows) {
      const blocks = rows.columns / grid.block;
      let first: number = alternate;
      for await (const { levels, scales, shifts } of whole.levels(read, rowsFor(rows))) {
        const [ownScales, ownShifts] = [scales, shifts].map((each) =>
          each.subarray(0, everyOther(each, blocks, first)),
        );
        const ownLevels = levels.subarray(0, everyOther(levels, rows.columns, first));
        yield { grid, levels: ownLevels, scales: ownScales, shifts: ownShifts };
        first = (first + levels.length / rows.columns) % 2;
      }
    },
  };
}
