// MXFP4 as safetensors hold it: pairs of E2M1 values, the low nibble first, and in another tensor an exponent for each 32.
import type { Packing, TensorLocation } from "../location.js";
import type { GridEncoding } from "./encoding.js";
import { FP4_GRID, FP4_LEVELS, fp4Scale } from "./ggml-blocks.js";
import { emptyLevels } from "./levels.js";
import { readWhole, sizeOf, spanOf } from "./pieces.js";
import { inRuns, VALUES_AT_ONCE } from "./row-major.js";

export const MXFP4_PAIRS = "MXFP4_PAIRS";

export function mxfp4Encoding(location: TensorLocation, { scales }: Packing): GridEncoding {
  const { file, offset } = location;
  const { rows, columns } = sizeOf(location);
  const rowBytes = columns / 2;
  return {
    spans: [{ file, start: offset, end: offset + rows * rowBytes }, spanOf(scales)],
    shared: [spanOf(scales)],
    grid: FP4_GRID,
    async *levels(read, { from, to }) {
      const exponents = await readWhole(read, spanOf(scales));
      const runBytes = Math.min(to - from, Math.ceil(VALUES_AT_ONCE / columns)) * rowBytes;
      let block = (from * columns) / FP4_GRID.block;
      for await (const bytes of inRuns(read(file, offset + from * rowBytes, offset + to * rowBytes), runBytes)) {
        const some = emptyLevels(2 * bytes.length, FP4_GRID);
        const { levels } = some;
        for (let at = 0; at < bytes.length; at++) {
          levels[2 * at] = FP4_LEVELS[bytes[at] & 15];
          levels[2 * at + 1] = FP4_LEVELS[bytes[at] >> 4];
        }
        for (let at = 0; at < some.scales.length; at++) some.scales[at] = fp4Scale(exponents[block++]);
        yield some;
      }
    },
  };
}
