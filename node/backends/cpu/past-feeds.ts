// The inputs that tell the CPU's attention which part of the pool a rectangle reads.
import { Tensor } from "onnxruntime-node";
import { pagesFor, ZERO_PAGE } from "../../../shared/page-ledger.js";
import type { Chunk } from "../backend.js";
import { pastInput } from "./gathered-attention.js";

/** Under a window, the pages before it are left out, and positions count from the first page that is kept. */
export function pastFeeds(
  rectangle: readonly Chunk[],
  kvHeads: number,
  pageTokens: number,
  window: number | undefined,
): Record<string, Tensor> {
  const batch = rectangle.length;
  const { tokens } = rectangle[0];
  const rows = rectangle.map(({ pages, position }) => {
    const unseen = window ? Math.max(0, position + 1 - window) : 0;
    const firstPage = Math.floor(unseen / pageTokens);
    return { pages, firstPage, from: unseen % pageTokens, past: position - firstPage * pageTokens };
  });
  const longest = Math.max(...rows.map(({ past }) => past));
  const width = pagesFor(longest + tokens, pageTokens);
  const context = width * pageTokens;

  const table = new Int32Array(batch * kvHeads * width);
  const mask = new Float32Array(batch * (context + 1));
  for (const [row, { pages, firstPage, from, past }] of rows.entries()) {
    for (let head = 0, at = row * kvHeads * width; head < kvHeads; head++) {
      for (let page = 0; page < width; page++) table[at++] = (pages[firstPage + page] ?? ZERO_PAGE) * kvHeads + head;
    }
    const start = row * (context + 1);
    mask.fill(-Infinity, start, start + from).fill(-Infinity, start + past, start + context);
  }
  const lastPositions = Int32Array.from(rows, ({ past }) => past + tokens - 1);
  return {
    [pastInput("block_table", window)]: new Tensor(table, [batch, kvHeads, width]),
    [pastInput("mask", window)]: new Tensor(mask, [batch, 1, 1, context + 1]),
    [pastInput("past_and_new", window)]: new Tensor(BigInt64Array.of(BigInt(context), 1n), [2]),
    [pastInput("last_positions", window)]: new Tensor(lastPositions, [batch]),
    [pastInput("total_tokens", window)]: new Tensor(Int32Array.of(longest + tokens), [1]),
  };
}
