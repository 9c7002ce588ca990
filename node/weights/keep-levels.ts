// Writes a quantised checkpoint's own levels and scales in the form that the kernels take.
import { wordsIn } from "../../shared/checkpoint/encodings/bit-fields.js";
import type { Levels } from "../../shared/checkpoint/encodings/levels.js";
import { OFFSETS_BLOCK, type Slab } from "../../shared/model/slab-formats.js";
import { floatsIn } from "./quantise.js";

/** Adds `add` to each level, and stores it in 4 or 8 bits. It takes four at a time, since this is most of the work. */
function packLevels(levels: Uint8Array, add: number, bits: number, { buffer, byteOffset }: Uint8Array): void {
  const fours = wordsIn(levels);
  const addToEach = Math.imul(add, 0x01010101);
  if (bits === 8) {
    const to = new Int32Array(buffer, byteOffset, fours.length);
    for (let i = 0; i < fours.length; i++) to[i] = fours[i] + addToEach;
    return;
  }
  const to = new Uint16Array(buffer, byteOffset, fours.length);
  for (let i = 0; i < fours.length; i++) {
    const moved = fours[i] + addToEach;
    const pairs = moved | (moved >> 4);
    to[i] = (pairs & 0xff) | ((pairs >> 8) & 0xff00);
  }
}

/** Whole rows of `columns` zero points. A row of an odd number of 4-bit ones is padded to whole bytes. */
function packZeros(zeros: Float32Array, columns: number, bits: number, to: Uint8Array): void {
  if (bits === 8) {
    to.set(zeros);
    return;
  }
  let at = 0;
  for (let start = 0; start < zeros.length; start += columns) {
    for (let i = 0; i < columns; i += 2)
      to[at++] = zeros[start + i] | (i + 1 < columns ? zeros[start + i + 1] << 4 : 0);
  }
}

function repeatEach(values: Float32Array, times: number): Float32Array {
  return times === 1 ? values : Float32Array.from({ length: values.length * times }, (_, i) => values[(i / times) | 0]);
}

/** Rows of `columns` offsets, as bytes with a scale for each OFFSETS_BLOCK. */
function roundOffsets(offsets: Float32Array, columns: number, levels: Uint8Array, scales: Float32Array): void {
  let block = 0;
  for (let start = 0; start < offsets.length; start += columns) {
    for (let from = start; from < start + columns; from += OFFSETS_BLOCK, block++) {
      const count = Math.min(OFFSETS_BLOCK, start + columns - from);
      let peak = 0;
      for (let i = 0; i < count; i++) peak = Math.max(peak, Math.abs(offsets[from + i]));
      const inverse = peak === 0 ? 0 : 127 / peak;
      scales[block] = peak / 127;
      for (let i = 0; i < OFFSETS_BLOCK; i++) {
        levels[block * OFFSETS_BLOCK + i] = i < count ? offsets[from + i] * inverse + 128.5 : 128;
      }
    }
  }
}

/** `parts` are the slab's, with floats as float32. `firstRow` is counted from the slab's first. */
export function keepLevels(slab: Slab, parts: readonly Uint8Array[], firstRow: number, rows: Levels): void {
  const { grid } = rows;
  const { held, block, weight } = slab;
  if (!held) throw new Error(`${weight.name} does not keep the file's numbers`);
  const [levelsPart, scalesPart, ...shiftParts] = parts.map((part) =>
    part.subarray((firstRow * part.length) / slab.rows),
  );
  const blocks = weight.columns / block;
  const scales = repeatEach(rows.scales, grid.block / block);
  const shifts = repeatEach(rows.shifts, grid.block / block);
  floatsIn(scalesPart).set(scales);
  if (grid.zero === "per-block") {
    packLevels(rows.levels, 0, held.bits, levelsPart);
    packZeros(shifts, blocks, held.bits, shiftParts[0]);
    return;
  }
  // Levels centred on zero make the least of the error in a rounded input.
  const centre = grid.offsets ? 2 ** (grid.bits - 1) : grid.zero;
  packLevels(rows.levels, 2 ** (held.bits - 1) - centre, held.bits, levelsPart);
  if (!grid.offsets) return;
  // An offset multiplies the sum of its block's inputs. The graph takes their mean, which cannot overflow float16.
  const moved = centre - grid.zero;
  const offsets = shifts.map((offset, index) => block * (offset + moved * scales[index]));
  if (shiftParts.length === 1) floatsIn(shiftParts[0]).set(offsets);
  else roundOffsets(offsets, blocks, shiftParts[0], floatsIn(shiftParts[1]));
}
