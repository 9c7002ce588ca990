// Cuts a step's attention into tiles that fit the processor's caches. It is pure.
import type { HeadShape } from "../../../shared/model/parts/attention.js";
import { pagesFor } from "../../../shared/page-ledger.js";
import { ATTENTION_TILE, laneRowsAt } from "../../../shared/step-limits.js";
import type { Chunk } from "../backend.js";

/** The pool is gathered in blocks: one KV head's part of this many tokens. Every page size is a multiple of it. */
export const BLOCK_TOKENS = 16;

/** Another tile costs about as much as this many bytes of padding. */
const MAX_PADDING_BYTES = 2 ** 18;

type Extent = Pick<Chunk, "position" | "tokens" | "mutual">;

/** Consecutive new tokens of one chunk, on one KV head. */
export interface Lane {
  /** The chunk's index in the step. */
  readonly chunk: number;
  readonly head: number;
  /** Of the first token. */
  readonly position: number;
  readonly tokens: number;
  /** Set when its tokens see every position before this one, and not only those up to their own. */
  readonly horizon?: number;
  /** The part of the context that its tokens can see. */
  readonly firstBlock: number;
  readonly blocks: number;
  /** How many of that context's last tokens come in this step, and so are not yet in the pool. */
  readonly fresh: number;
}

/** Lanes with equal `tokens` and `fresh`, padded to the blocks of the first, which has the most. */
export type Tile = readonly Lane[];

function lanesOf(chunk: number, { position, tokens, mutual }: Extent, shape: HeadShape, window: number): Lane[] {
  const end = position + tokens;
  const pieces = Math.ceil((tokens * shape.heads) / shape.kvHeads / laneRowsAt(Math.min(end, window + tokens)));
  const most = Math.ceil(tokens / pieces);
  const lanes: Lane[] = [];
  for (let from = position; from < end; from += most) {
    const count = Math.min(most, end - from);
    const firstBlock = Math.floor(Math.max(0, from + 1 - window) / BLOCK_TOKENS);
    const horizon = mutual ? end : undefined;
    const seenEnd = horizon ?? from + count;
    const blocks = pagesFor(seenEnd, BLOCK_TOKENS) - firstBlock;
    const fresh = seenEnd - Math.max(position, firstBlock * BLOCK_TOKENS);
    for (let head = 0; head < shape.kvHeads; head++) {
      lanes.push({ chunk, head, position: from, tokens: count, horizon, firstBlock, blocks, fresh });
    }
  }
  return lanes;
}

/** `valueBytes` is the size of a gathered key's or value's element. */
export function planTiles(chunks: readonly Extent[], shape: HeadShape, valueBytes: number, window = Infinity): Tile[] {
  const { leastLanes, tileBytes } = ATTENTION_TILE;
  const lanes = chunks.flatMap((chunk, index) => lanesOf(index, chunk, shape, window));
  lanes.sort((a, b) => a.tokens - b.tokens || a.fresh - b.fresh || b.blocks - a.blocks);
  const tiles: Lane[][] = [];
  for (const lane of lanes) {
    const open = tiles.at(-1);
    const scoreBytes = (4 * lane.tokens * shape.heads) / shape.kvHeads;
    const blockBytes = BLOCK_TOKENS * (scoreBytes + 2 * shape.headDim * valueBytes);
    const fits =
      open?.[0].tokens === lane.tokens &&
      open[0].fresh === lane.fresh &&
      (open.length < leastLanes || (open.length + 1) * open[0].blocks * blockBytes <= tileBytes) &&
      (open[0].blocks - lane.blocks) * blockBytes * shape.kvHeads <= MAX_PADDING_BYTES;
    if (fits) open.push(lane);
    else tiles.push([lane]);
  }
  return tiles;
}
