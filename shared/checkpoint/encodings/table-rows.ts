// How the cache holds a table, whose rows are looked up one at a time: as the checkpoint does, if that allows it.
import { bytesOf, decodeFloats } from "../../floats.js";
import type { Encoding, RowFormat } from "./encoding.js";
import { dequantise, type Grid, type Levels } from "./levels.js";
import { floatRows } from "./row-major.js";

/** A block is a float32 scale, a float32 shift, and then a byte for each level. */
const FACTOR_BYTES = 8;

function levelRows(grid: Grid): RowFormat {
  const blockBytes = FACTOR_BYTES + grid.block;
  return {
    bytesOf: (values) => (values / grid.block) * blockBytes,
    decode(bytes) {
      const values = new Float32Array((bytes.length / blockBytes) * grid.block);
      for (let block = 0; block < bytes.length / blockBytes; block++) {
        const at = block * blockBytes;
        const factors = decodeFloats(bytes.subarray(at, at + FACTOR_BYTES), "F32");
        const levels = bytes.subarray(at + FACTOR_BYTES, at + blockBytes);
        const unpacked = { grid, levels, scales: factors.subarray(0, 1), shifts: factors.subarray(1) };
        dequantise(unpacked, values.subarray(block * grid.block));
      }
      return values;
    },
  };
}

export function encodeLevelRows({ grid, levels, scales, shifts }: Levels): Uint8Array {
  const blockBytes = FACTOR_BYTES + grid.block;
  const bytes = bytesOf(new Uint8Array(scales.length * blockBytes));
  for (let block = 0; block < scales.length; block++) {
    const afterScale = bytes.writeFloatLE(scales[block], block * blockBytes);
    const afterShift = bytes.writeFloatLE(shifts[block], afterScale);
    bytes.set(levels.subarray(block * grid.block, (block + 1) * grid.block), afterShift);
  }
  return bytes;
}

export function tableFormatOf({ rowFormat, grid }: Encoding): RowFormat {
  return rowFormat ?? (grid && !grid.reordered ? levelRows(grid) : floatRows("F32"));
}
