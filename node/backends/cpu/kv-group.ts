// The layers whose attention has one shape and one window. They share a pool, and a step's tiles.
import { Tensor } from "onnxruntime-node";
import type { KvType } from "../../../shared/model/kv-type.js";
import { sum } from "../../../shared/sum.js";
import type { Graph, Value } from "../../model/graph.js";
import type { AttentionSettings } from "../attention-settings.js";
import type { Chunk } from "../backend.js";
import { floatKv } from "./float-kv.js";
import { integerKv } from "./integer-kv.js";
import type { KvArithmetic } from "./kv-arithmetic.js";
import { KvPool } from "./kv-pool.js";
import { tileFeeds } from "./tile-feeds.js";
import { TileInputs } from "./tile-inputs.js";
import { planTiles } from "./tiles.js";

export class KvGroup {
  readonly arithmetic: KvArithmetic;
  readonly pool: KvPool;
  readonly tiles: TileInputs;
  /** The new rows of each plane, for each of its layers that has been built. */
  readonly fresh: Value[][] = [];

  /** By layer. */
  static allOf(
    g: Graph,
    byLayer: ReadonlyMap<number, AttentionSettings>,
    type: KvType,
    pageTokens: number,
  ): Map<number, KvGroup> {
    const all = [...byLayer.values()];
    const groups = new Map<string, KvGroup>();
    const entries = [...byLayer].map(([layer, settings]): [number, KvGroup] => {
      const name = nameOf(settings);
      const layers = all.filter((other) => nameOf(other) === name).length;
      const group = groups.get(name) ?? new KvGroup(g, name, settings, type, layers, pageTokens);
      groups.set(name, group);
      return [layer, group];
    });
    return new Map(entries);
  }

  private constructor(
    g: Graph,
    /** The prefix of the names of its inputs and outputs. */
    private readonly name: string,
    private readonly settings: AttentionSettings,
    type: KvType,
    layers: number,
    pageTokens: number,
  ) {
    const { kvHeads, headDim, window, pages, looksAhead = false } = settings;
    this.arithmetic = type === "int8" ? integerKv(g, headDim, `${name}qkv_rows`) : floatKv(g, settings, type);
    const planes = this.arithmetic.planes.map((plane) => ({ ...plane, name: name + plane.name }));
    this.pool = new KvPool(planes, { layers, kvHeads, pages, pageTokens });
    this.tiles = new TileInputs(g, name, window, looksAhead);
  }

  feeds(chunks: readonly Chunk[]): Record<string, Tensor> {
    const { name, settings, pool } = this;
    const { heads, kvHeads, window } = settings;
    const tokens = sum(chunks.map((chunk) => chunk.tokens));
    const tiles = planTiles(chunks, settings, this.arithmetic.valueBytes, window);
    const paged = chunks.map((chunk) => this.withOwnPages(chunk));
    return {
      ...pool.feeds,
      ...tileFeeds(tiles, paged, pool, settings, name),
      [`${name}qkv_rows`]: new Tensor("int64", [tokens * heads, tokens * kvHeads, tokens * kvHeads], [3]),
    };
  }

  store(outputs: Readonly<Record<string, Tensor>>, chunk: Chunk, first: number): boolean {
    return this.pool.store(outputs, this.withOwnPages(chunk), first);
  }

  private withOwnPages(chunk: Chunk): Chunk {
    return this.settings.keepsWindowOnly && chunk.windowPages ? { ...chunk, pages: chunk.windowPages } : chunk;
  }
}

function nameOf({ heads, kvHeads, headDim, window = 0 }: AttentionSettings): string {
  return `${heads}_${kvHeads}_${headDim}_${window}_`;
}
