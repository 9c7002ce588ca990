// A model's tensors, whatever format their files have. Nothing that reads weights looks behind this.
import { invalid } from "../errors.js";
import { allFinite, bytesOf } from "../floats.js";
import { quote } from "../format.js";
import { locate, type Manifest } from "../model/manifest.js";
import type { Rows } from "./encodings/encoding.js";
import { dequantise, type Levels } from "./encodings/levels.js";
import { encodeLevelRows } from "./encodings/table-rows.js";
import type { Read } from "./store.js";

/** Each call yields whole rows, a few at a time. What it yields is valid until the next is asked for. */
export interface Checkpoint {
  /** With `transposed`, the rows are the columns of the tensor's shape. */
  floats(tensor: string, rows: Rows, transposed?: boolean): AsyncIterable<Float32Array>;
  /** The numbers as they are stored. Only for a tensor that has a grid. */
  levels(tensor: string, rows: Rows): AsyncIterable<Levels>;
  /** All the rows of a table, in its `tableFormatOf`. */
  table(tensor: string, rows: Rows): AsyncIterable<Uint8Array>;
}

export function checkpointOf(manifest: Manifest, read: Read): Checkpoint {
  function checkFinite(tensor: string, values: Float32Array): void {
    if (allFinite(values)) return;
    throw invalid(`tensor ${quote(tensor)} in ${manifest.tensors[tensor].file} holds values that are not finite`);
  }

  async function* levels(tensor: string, rows: Rows): AsyncGenerator<Levels> {
    const { encoding } = locate(manifest, tensor);
    if (!encoding.grid) throw new Error(`${tensor} has no levels`);
    for await (const some of encoding.levels(read, rows)) {
      checkFinite(tensor, some.scales);
      checkFinite(tensor, some.shifts);
      yield some;
    }
  }

  async function* storedFloats(tensor: string, rows: Rows): AsyncGenerator<Float32Array> {
    const { encoding, added, negatedExp } = locate(manifest, tensor);
    if (encoding.grid) {
      let values = new Float32Array(0);
      for await (const some of levels(tensor, rows)) {
        if (values.length < some.levels.length) values = new Float32Array(some.levels.length);
        yield dequantise(some, values);
      }
      return;
    }
    for await (const values of encoding.floats(read, rows)) {
      if (negatedExp) for (let i = 0; i < values.length; i++) values[i] = Math.log(-values[i]);
      checkFinite(tensor, values);
      if (added) for (let i = 0; i < values.length; i++) values[i] -= added;
      yield values;
    }
  }

  async function* floats(tensor: string, rows: Rows, transposed = false): AsyncGenerator<Float32Array> {
    const { flipped = false, shape } = locate(manifest, tensor);
    if (flipped === transposed) return yield* storedFloats(tensor, rows);
    const { from, to, columns } = rows;
    const width = transposed ? shape[1] : shape[0];
    const turned = new Float32Array((to - from) * columns);
    let column = 0;
    for await (const stored of storedFloats(tensor, { from: 0, to: columns, columns: width })) {
      for (let start = 0; start < stored.length; start += width, column++) {
        for (let row = from; row < to; row++) turned[(row - from) * columns + column] = stored[start + row];
      }
    }
    yield turned;
  }

  async function* table(tensor: string, rows: Rows): AsyncGenerator<Uint8Array> {
    const { rowFormat, grid, spans } = locate(manifest, tensor).encoding;
    if (rowFormat) yield* read(spans[0].file, spans[0].start, spans[0].end);
    else if (grid && !grid.reordered) for await (const some of levels(tensor, rows)) yield encodeLevelRows(some);
    else for await (const values of floats(tensor, rows)) yield bytesOf(values);
  }

  return { floats, levels, table };
}
