// Cuts a step into runs whose scratch fits a GPU's buffers. It is pure.
import { DEVICES, type Device } from "../../../shared/devices.js";
import type { HeadShape } from "../../../shared/model/parts/attention.js";
import type { Chunk } from "../backend.js";

/** Some consecutive tokens of a step's chunk. */
export interface Slice extends Chunk {
  /** That chunk's index in the step. */
  readonly chunk: number;
}

/** The operator stores a run's KV before it attends, so the pieces of one chunk can be sequences of the same run. */
export function piecesOf(
  { position, tokens, pages }: Chunk,
  most = tokens,
): Pick<Chunk, "position" | "tokens" | "pages">[] {
  return Array.from({ length: Math.ceil(tokens / most) }, (_, piece) => ({
    pages,
    position: position + piece * most,
    tokens: Math.min(most, tokens - piece * most),
  }));
}

function slicesOf(whole: Chunk, chunk: number, maxRunCells: number): Slice[] {
  const end = whole.position + whole.tokens;
  const width = whole.hidden.length / whole.tokens;
  const most = Math.max(1, Math.min(whole.tokens, Math.floor(maxRunCells / end)));
  return piecesOf(whole, most).map(({ position, tokens }) => {
    const first = position - whole.position;
    const later = end - position - tokens;
    return {
      ...whole,
      chunk,
      position,
      tokens,
      hidden: whole.hidden.subarray(first * width, (first + tokens) * width),
      logitRows: Math.max(0, Math.min(tokens, whole.logitRows - later)),
    };
  });
}

/** One run, unless a chunk is too deep for one, or the scratch, which pads every sequence to the longest, too large. */
export function planRuns(chunks: readonly Chunk[], { heads, headDim }: HeadShape, device: Device): Slice[][] {
  const { maxBufferBytes, maxRunCells } = DEVICES[device.kind];
  const runs: Slice[][] = [];
  for (const slice of chunks.flatMap((chunk, index) => slicesOf(chunk, index, maxRunCells))) {
    const open = runs.at(-1) ?? [];
    const together = [...open, slice];
    const rows = together.flatMap((each) => piecesOf(each, device.maxChunkTokens)).length;
    const padded = rows * Math.max(...together.map(({ position, tokens }) => position + tokens));
    const fits = 2 * heads * headDim * padded <= maxBufferBytes;
    if (open.length > 0 && open.at(-1)?.chunk !== slice.chunk && fits) open.push(slice);
    else runs.push([slice]);
  }
  return runs;
}
