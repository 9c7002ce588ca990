// Tensors that are stored row after row: floats, and GGUF's blocks.
import { decodeFloats, FLOAT_BYTES, type FloatType } from "../../floats.js";
import { MIB } from "../../format.js";
import { type Span, type TensorLocation, valuesIn } from "../location.js";
import type { Read } from "../store.js";
import type { FloatEncoding, GridEncoding, RowFormat, Rows } from "./encoding.js";
import { type BlockType, unpackBlocks } from "./ggml-blocks.js";
import { dequantise } from "./levels.js";

export const VALUES_AT_ONCE = MIB / 2;

/** Regroups chunks into runs of `size` bytes; the last may be shorter. Each run reuses one buffer. */
export async function* inRuns(chunks: AsyncIterable<Uint8Array>, size: number): AsyncGenerator<Uint8Array> {
  const run = new Uint8Array(size);
  let filled = 0;
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; ) {
      const piece = chunk.subarray(at, at + size - filled);
      run.set(piece, filled);
      at += piece.length;
      filled = (filled + piece.length) % size;
      if (filled === 0) yield run;
    }
  }
  if (filled > 0) yield run.subarray(0, filled);
}

/** From groups of `group` rows whose halves alternate, to each group's first half and then its second. */
function separateHalves(bytes: Uint8Array, rowBytes: number, group: number): Uint8Array {
  const ordered = new Uint8Array(bytes.length);
  for (let row = 0; row < bytes.length / rowBytes; row++) {
    const within = row % group;
    const to = row - within + (within >> 1) + ((within % 2) * group) / 2;
    ordered.set(bytes.subarray(row * rowBytes, (row + 1) * rowBytes), to * rowBytes);
  }
  return ordered;
}

async function* storedRows(
  read: Read,
  { file, offset, interleaved }: TensorLocation,
  format: RowFormat,
  { from, to, columns }: Rows,
): AsyncGenerator<Uint8Array> {
  const rowBytes = format.bytesOf(columns);
  const group = interleaved ?? 1;
  const wholeGroups = (rows: number): number => Math.ceil(rows / group) * group;
  let row = from - (from % group);
  const end = wholeGroups(to);
  const runRows = Math.min(end - row, wholeGroups(VALUES_AT_ONCE / columns));
  for await (const run of inRuns(read(file, offset + row * rowBytes, offset + end * rowBytes), runRows * rowBytes)) {
    const ordered = interleaved ? separateHalves(run, rowBytes, group) : run;
    yield ordered.subarray(Math.max(0, from - row) * rowBytes, (to - row) * rowBytes);
    row += runRows;
  }
}

function spansOf({ file, offset, shape }: TensorLocation, format: RowFormat): Span[] {
  return [{ file, start: offset, end: offset + format.bytesOf(valuesIn(shape)) }];
}

export function floatRows(type: FloatType): RowFormat {
  return { bytesOf: (values) => values * FLOAT_BYTES[type], decode: (bytes) => decodeFloats(bytes, type) };
}

export function floatEncoding(location: TensorLocation, type: FloatType): FloatEncoding {
  const rowFormat = floatRows(type);
  return {
    spans: spansOf(location, rowFormat),
    rowFormat,
    async *floats(read, rows) {
      let values = new Float32Array(0);
      for await (const bytes of storedRows(read, location, rowFormat, rows)) {
        const count = bytes.length / FLOAT_BYTES[type];
        if (values.length < count) values = new Float32Array(count);
        yield decodeFloats(bytes, type, values);
      }
    },
  };
}

export function blockEncoding(location: TensorLocation, type: BlockType): GridEncoding {
  const rowFormat: RowFormat = {
    bytesOf: (values) => (values / type.values) * type.bytes,
    decode: (bytes) => dequantise(unpackBlocks(bytes, type)),
  };
  return {
    spans: spansOf(location, rowFormat),
    rowFormat,
    grid: type.grid,
    async *levels(read, rows) {
      for await (const bytes of storedRows(read, location, rowFormat, rows)) yield unpackBlocks(bytes, type);
    },
  };
}
