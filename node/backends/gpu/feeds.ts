// The inputs of one run on a GPU.
import { Tensor } from "onnxruntime-node";
import { ZERO_PAGE } from "../../../shared/page-ledger.js";
import { sum } from "../../../shared/sum.js";
import type { Chunk } from "../backend.js";
import { logitRowsOf, stackHidden, startsOf } from "../tensors.js";
import { type Piece, piecesOf } from "./runs.js";

/** Not every GPU kernel takes an empty tensor, so row 0 stands in for no rows. */
function ints(values: readonly number[]): Tensor {
  return new Tensor("int32", values.length > 0 ? values : [0]);
}

/** Where each sequence's tokens and pages are. */
export function pageFeeds(pieces: readonly Piece[]): Record<string, Tensor> {
  const counts = pieces.map(({ tokens }) => tokens);
  // A power of two, because cuDNN's attention plans anew for every shape.
  const width = 2 ** Math.ceil(Math.log2(Math.max(...pieces.map(({ pages }) => pages.length))));
  function tableOf(pagesOf: (piece: Piece) => readonly number[]): Tensor {
    const table = new Int32Array(pieces.length * width).fill(ZERO_PAGE);
    for (const [row, piece] of pieces.entries()) table.set(pagesOf(piece), row * width);
    return new Tensor(table, [pieces.length, width]);
  }
  const longestContext = Math.max(...pieces.map(({ position, tokens }) => position + tokens));
  return {
    token_starts: ints([...startsOf(counts), sum(counts)]),
    past_tokens: ints(pieces.map(({ position }) => position)),
    page_table: tableOf(({ pages }) => pages),
    window_table: tableOf(({ pages, windowPages = pages }) => windowPages),
    // The third is a lower bound on the context. Without it CUDA does not share a long one among its processors.
    length_bounds: ints([Math.max(...counts), longestContext, longestContext]),
  };
}

export function layerFeeds(chunks: readonly Chunk[], pieceTokens: number | undefined): Record<string, Tensor> {
  const hidden = stackHidden(chunks);
  const tokens = sum(chunks.map((chunk) => chunk.tokens));
  return {
    hidden: new Tensor(hidden, [tokens, hidden.length / tokens]),
    mutual: new Tensor("bool", [chunks[0].mutual === true], []),
    ...pageFeeds(chunks.flatMap((chunk) => piecesOf(chunk, pieceTokens))),
  };
}

export function wantsWholeRows({ shortlist }: Chunk): boolean {
  return !shortlist?.alone;
}

export function headFeeds(chunks: readonly Chunk[]): Record<string, Tensor> {
  const owners = chunks.flatMap((chunk) => Array.from({ length: chunk.logitRows }, () => chunk));
  const temperatures = owners.length > 0 ? owners.map(({ shortlist }) => shortlist?.temperature ?? 1) : [1];
  return {
    logit_rows: owners.length > 0 ? logitRowsOf(chunks) : ints([]),
    whole_rows: ints(owners.flatMap((owner, row) => (wantsWholeRows(owner) ? row : []))),
    temperatures: new Tensor("float32", temperatures, [temperatures.length, 1]),
  };
}
