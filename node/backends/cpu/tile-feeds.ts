// The inputs that describe a step's tiles to the graph.
import { Tensor } from "onnxruntime-node";
import type { HeadShape } from "../../../shared/model/parts/attention.js";
import { sum } from "../../../shared/sum.js";
import type { Chunk } from "../backend.js";
import { startsOf } from "../tensors.js";
import type { KvPool } from "./kv-pool.js";
import { BLOCK_TOKENS, type Tile } from "./tiles.js";

/**
 * The sizes of a header's fields: the tile's shape as [lanes, 1, -1], the lengths of a lane's six lists, and its slots.
 */
export const HEADER = [3, 6, 1];

/** `prefix` starts each input's name. */
export function tileFeeds(
  tiles: readonly Tile[],
  chunks: readonly Chunk[],
  pool: KvPool,
  { heads, kvHeads }: HeadShape,
  prefix: string,
): Record<string, Tensor> {
  const group = heads / kvHeads;
  const counts = chunks.map(({ tokens }) => tokens);
  /** Added to a position, each gives that token's number in the step. */
  const tokenOffsets = startsOf(counts).map((start, chunk) => start - chunks[chunk].position);
  const order = new Int32Array(sum(counts) * heads);
  const indices: number[] = [];
  const headers: number[] = [];
  const sizes: number[] = [];
  let outputRows = 0;

  for (const tile of tiles) {
    const [{ tokens, blocks, fresh }] = tile;
    const lengths = [blocks, group * tokens, fresh, 1, tokens, 1];
    headers.push(tile.length, 1, -1, ...lengths, blocks * BLOCK_TOKENS);
    sizes.push(tile.length * sum(lengths));

    for (const { chunk, head, position, horizon, firstBlock } of tile) {
      const offset = tokenOffsets[chunk];
      const firstSlot = firstBlock * BLOCK_TOKENS;
      const firstFresh = (horizon ?? position + tokens) - fresh;
      for (let at = 0; at < blocks; at++) indices.push(pool.blockOf(chunks[chunk].pages, firstBlock + at, head));
      for (let queryHead = head * group; queryHead < (head + 1) * group; queryHead++) {
        for (let at = 0; at < tokens; at++) {
          const row = (offset + position + at) * heads + queryHead;
          indices.push(row);
          order[row] = outputRows++;
        }
      }
      for (let at = 0; at < fresh; at++) indices.push((offset + firstFresh + at) * kvHeads + head);
      indices.push(firstFresh - firstSlot);
      for (let at = 0; at < tokens; at++) indices.push(position + at - firstSlot);
      indices.push(horizon ? horizon - 1 - firstSlot : 0);
    }
  }
  const longs = (values: readonly number[], dims: number[]): Tensor => new Tensor("int64", values, dims);
  return {
    [`${prefix}tile_count`]: longs([tiles.length], []),
    [`${prefix}tile_headers`]: longs(headers, [tiles.length, sum(HEADER)]),
    [`${prefix}tile_sizes`]: longs(sizes, [tiles.length]),
    [`${prefix}tile_indices`]: new Tensor(new Int32Array(indices), [indices.length]),
    [`${prefix}tile_order`]: new Tensor(order, [order.length]),
  };
}
