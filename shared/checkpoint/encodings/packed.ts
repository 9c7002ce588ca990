// Integer levels in one tensor, with their scales, and any zero points, offsets and column groups, in others.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import { greatestCommonDivisor } from "../../greatest-common-divisor.js";
import type { Packing, Piece, TensorLocation } from "../location.js";
import type { Read } from "../store.js";
import { wordsIn } from "./bit-fields.js";
import { inOrder, orderByGroup } from "./column-order.js";
import type { GridEncoding } from "./encoding.js";
import type { Grid } from "./levels.js";
import { type Matrix, PACKED_LAYOUTS, type PackedLayout, type PackedType } from "./packed-layouts.js";
import { readFloats, readWhole, sizeOf, spanOf } from "./pieces.js";

interface Packed {
  /** Names the tensor in an error. */
  readonly where: string;
  readonly packing: Packing;
  readonly layout: PackedLayout;
  readonly matrix: Matrix;
}

/** One number for each group of each of `count` rows. */
type ByGroup = (from: number, count: number) => Float32Array;

function gridOf({ bits, tile, offsets, asymmetric, reordered }: Packing, columns: number): Grid {
  const zero = offsets ? 0 : asymmetric ? "per-block" : 2 ** (bits - 1);
  // A block must divide a row. Where the group size does not, each group becomes several blocks.
  return { bits, block: greatestCommonDivisor(columns, tile[1]), zero, offsets: offsets !== undefined, reordered };
}

async function readFactors(read: Read, piece: Piece, { packing, layout, matrix }: Packed): Promise<ByGroup> {
  const floatsAt = await readFloats(read, piece);
  const { rows, groups } = matrix;
  const [height] = packing.tile;
  return (from, count) => {
    if (!layout.byColumn && height === 1) return floatsAt(from * groups, count * groups);
    const factors = new Float32Array(count * groups);
    if (layout.byColumn) {
      for (let group = 0; group < groups; group++) {
        const own = floatsAt(group * rows + from, count);
        for (let row = 0; row < count; row++) factors[row * groups + group] = own[row];
      }
    } else {
      for (let row = 0; row < count; row++) {
        factors.set(floatsAt(Math.floor((from + row) / height) * groups, groups), row * groups);
      }
    }
    return factors;
  };
}

async function readZeros(read: Read, piece: Piece, { where, packing, layout, matrix }: Packed): Promise<ByGroup> {
  const { bits, tile, asymmetric, zerosLessOne } = packing;
  const { groups } = matrix;
  const [middle, top] = [2 ** (bits - 1), 2 ** bits - 1];
  const bytes = await readWhole(read, spanOf(piece));
  const signed = new Int8Array(bytes.buffer, bytes.byteOffset, bytes.length);
  const words = piece.dtype === "I8" ? undefined : wordsIn(bytes);

  function zeroAt(row: number, group: number): number {
    if (!words) return signed[Math.floor(row / tile[0]) * groups + group] + middle;
    const stored = layout.zeroAt(words, matrix, row, group);
    if (asymmetric) return zerosLessOne ? (stored + 1) & top : stored;
    // Some GPTQ files state the wrong version, which makes no difference to a symmetric one.
    return layout.byColumn && stored === middle - 1 ? middle : stored;
  }

  return (from, count) => {
    const zeros = new Float32Array(count * groups);
    for (let row = 0; row < count; row++) {
      for (let group = 0; group < groups; group++) {
        const zero = zeroAt(from + row, group);
        if (zero < 0 || zero > top) throw invalid(`${where} is damaged: a zero point does not fit its ${bits} bits`);
        if (!asymmetric && zero !== middle) {
          throw invalid(`${where} has zero points, but its config says that it is symmetric; correct the config`);
        }
        zeros[row * groups + group] = zero;
      }
    }
    return zeros;
  };
}

/** Undefined when the columns are to stay as they are. */
async function readOrder(read: Read, { where, packing }: Packed): Promise<Int32Array | undefined> {
  const { groups, tile, reordered } = packing;
  if (!groups) return undefined;
  const order = orderByGroup(wordsIn(await readWhole(read, spanOf(groups))), tile[1]);
  if (!order) throw invalid(`${where} is damaged: its g_idx does not put ${tile[1]} columns in each of its groups`);
  if (reordered) return order;
  if (order.every((column, index) => column === index)) return undefined;
  throw invalid(`${where} has its columns out of order, but its config says not; set "desc_act" to true there`);
}

/** From a number for each group of `size` columns to one for each block. */
function byBlock(values: Float32Array, { columns, groups }: Matrix, size: number, block: number): Float32Array {
  const blocks = columns / block;
  if (blocks === groups) return values;
  return new Float32Array((values.length / groups) * blocks).map(
    (_, index) => values[Math.floor(index / blocks) * groups + Math.floor(((index % blocks) * block) / size)],
  );
}

export function packedEncoding(
  tensor: string,
  location: TensorLocation,
  packing: Packing,
  type: PackedType,
): GridEncoding {
  const { file, offset } = location;
  const { bits, tile, scales, zeros, offsets, groups } = packing;
  const size = sizeOf(location);
  const matrix = { ...size, bits, groups: Math.ceil(size.columns / tile[1]) };
  const layout: PackedLayout = PACKED_LAYOUTS[type];
  const grid = gridOf(packing, size.columns);
  const span = { file, start: offset, end: offset + layout.bytesOf(matrix) };
  const others = [scales, zeros, offsets, groups].flatMap((piece) => (piece ? spanOf(piece) : []));
  const spread = (values: Float32Array): Float32Array => byBlock(values, matrix, tile[1], grid.block);
  return {
    spans: [span, ...others],
    shared: layout.byColumn ? [span, ...others] : others,
    grid,
    async *levels(read, rows) {
      const packed = { where: `tensor ${quote(tensor)} in ${file}`, packing, layout, matrix };
      const [scalesOf, shiftsOf, order] = await Promise.all([
        readFactors(read, scales, packed),
        offsets ? readFactors(read, offsets, packed) : zeros && readZeros(read, zeros, packed),
        readOrder(read, packed),
      ]);
      let from = rows.from;
      for await (const levels of layout.levels(read, span, matrix, rows)) {
        const count = levels.length / size.columns;
        yield {
          grid,
          levels: order ? inOrder(levels, order) : levels,
          scales: spread(scalesOf(from, count)),
          shifts: shiftsOf ? spread(shiftsOf(from, count)) : new Float32Array(levels.length / grid.block),
          order,
        };
        from += count;
      }
    },
  };
}
