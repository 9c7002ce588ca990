// Reads a slab's values from the checkpoint. A slice's slab has only some of its tensors' rows or columns.
import type { Checkpoint } from "../../shared/checkpoint/checkpoint.js";
import type { Rows } from "../../shared/checkpoint/encodings/encoding.js";
import { emptyLevels, type Levels } from "../../shared/checkpoint/encodings/levels.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import { sourceRowsOf } from "../../shared/model/slabs.js";

/** What is wanted of some whole rows that have been read. */
interface Crop {
  readonly firstRow: number;
  readonly rows: number;
  readonly firstColumn: number;
  readonly columns: number;
  readonly wholeColumns: number;
}

interface Reader<Piece> {
  read(tensor: string, rows: Rows): AsyncIterable<Piece>;
  valuesIn(piece: Piece): number;
  crop(piece: Piece, crop: Crop): Piece;
}

/** `from` and `to` have one element for each `block` columns. */
function copy<Values extends Float32Array | Uint8Array>(from: Values, to: Values, crop: Crop, block = 1): Values {
  const { firstRow, rows, firstColumn, columns, wholeColumns } = crop;
  for (let row = 0; row < rows; row++) {
    const start = ((firstRow + row) * wholeColumns + firstColumn) / block;
    to.set(from.subarray(start, start + columns / block), (row * columns) / block);
  }
  return to;
}

async function* piecesOf<Piece>(slab: Slab, reader: Reader<Piece>): AsyncGenerator<Piece> {
  const { stack, columns, withinColumns } = slab.weight;
  for (const source of sourceRowsOf(slab)) {
    // Experts are fetched many to a request, which joined-reads.ts does only for tensors that are read whole.
    const asked = stack ? { from: 0, to: source.tensorRows, columns: source.columns } : source;
    let end = asked.from;
    for await (const piece of reader.read(source.tensor, asked)) {
      const start = end;
      end += reader.valuesIn(piece) / source.columns;
      const firstRow = Math.max(start, source.from) - start;
      const rows = Math.min(end, source.to) - start - firstRow;
      const firstColumn = withinColumns?.start ?? 0;
      if (rows === end - start && !withinColumns) yield piece;
      else if (rows > 0)
        yield reader.crop(piece, { firstRow, rows, firstColumn, columns, wholeColumns: source.columns });
    }
  }
}

/** Whole rows of the slab, a few at a time. */
export function floatsOfSlab(checkpoint: Checkpoint, slab: Slab): AsyncIterable<Float32Array> {
  return piecesOf<Float32Array>(slab, {
    read: (tensor, rows) => checkpoint.floats(tensor, rows, slab.weight.transposed),
    valuesIn: ({ length }) => length,
    crop: (values, crop) => copy(values, new Float32Array(crop.rows * crop.columns), crop),
  });
}

/** The same, for a slab that keeps the checkpoint's own numbers. */
export function levelsOfSlab(checkpoint: Checkpoint, slab: Slab): AsyncIterable<Levels> {
  return piecesOf<Levels>(slab, {
    read: (tensor, rows) => checkpoint.levels(tensor, rows),
    valuesIn: ({ levels }) => levels.length,
    crop({ grid, levels, scales, shifts, order }, crop) {
      const own = emptyLevels(crop.rows * crop.columns, grid);
      copy(levels, own.levels, crop);
      copy(scales, own.scales, crop, grid.block);
      copy(shifts, own.shifts, crop, grid.block);
      return { ...own, order };
    },
  });
}
