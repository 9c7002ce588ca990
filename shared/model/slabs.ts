// Other views of a cache file's slabs: by source, by expert, and joined.
import type { Rows } from "../checkpoint/encodings/encoding.js";
import { sameGrid } from "./file-grids.js";
import { type Part, partShapesOf, type Slab } from "./slab-formats.js";

export interface SourceRows extends Rows {
  readonly tensor: string;
  readonly tensorRows: number;
}

/** The rows that a slab takes from each of its weight's sources, counted as the tensor counts them. */
export function sourceRowsOf({ weight, firstRow, rows }: Slab): SourceRows[] {
  const columns = weight.withinColumns?.of ?? weight.columns;
  let sourceStart = 0;
  return weight.sources.flatMap((source) => {
    const from = Math.max(0, firstRow - sourceStart);
    const to = Math.min(source.rows, firstRow + rows - sourceStart);
    sourceStart += source.rows;
    const { start, of: tensorRows } = source.within ?? { start: 0, of: source.rows };
    return from < to ? { tensor: source.tensor, from: start + from, to: start + to, columns, tensorRows } : [];
  });
}

/** The experts from `first` up to `end` of a slab that holds all of a layer's. */
export function expertsOf(slab: Slab, first: number, end: number): Slab {
  const [count] = slab.parts[0].dims;
  const parts = slab.parts.map(({ type, dims, offset, bytes }) => ({
    type,
    dims: [end - first, ...dims.slice(1)],
    offset: offset + (first * bytes) / count,
    bytes: ((end - first) * bytes) / count,
  }));
  return { ...slab, firstRow: (first * slab.rows) / count, rows: ((end - first) * slab.rows) / count, parts };
}

/** One expert of such a slab, in the shapes of a lone matrix on the CPU. */
export function loneExpertOf(slab: Slab, expert: number): Slab {
  const own = expertsOf(slab, expert, expert + 1);
  const shapes = partShapesOf({ ...slab.weight, stack: undefined }, slab, own.rows, "cpu");
  return { ...own, parts: own.parts.map((part, index) => ({ ...part, ...shapes[index] })) };
}

/** Undefined unless each part of `next` starts where the same part of `slab` ends. */
function joined(slab: Slab, next: Slab): Slab | undefined {
  const touches = ({ offset, bytes }: Part, index: number): boolean => offset + bytes === next.parts[index].offset;
  if (slab.format !== next.format || !sameGrid(slab.held, next.held) || !slab.parts.every(touches)) return undefined;
  const rows = slab.rows + next.rows;
  const parts = slab.parts.map((part, index) => ({
    ...part,
    dims: [rows, ...part.dims.slice(1)],
    bytes: part.bytes + next.parts[index].bytes,
  }));
  return { ...slab, rows, parts };
}

/** One weight's slabs, with neighbours joined for as long as their values take at most `maxBytes`. */
export function joinSlabs(slabs: readonly Slab[], maxBytes: number): Slab[] {
  const runs: Slab[] = [];
  for (const slab of slabs) {
    const longer = runs.length > 0 ? joined(runs[runs.length - 1], slab) : undefined;
    if (longer && longer.parts[0].bytes <= maxBytes) runs[runs.length - 1] = longer;
    else runs.push(slab);
  }
  return runs;
}
