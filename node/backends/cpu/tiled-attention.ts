import type { Graph, Value } from "../../model/graph.js";
import type { AttentionKernel, Projections } from "../../model/kernels.js";
import { type AttentionSettings, ropeValues } from "../attention-settings.js";
import { normedHeads } from "./head-norms.js";
import type { KvArithmetic } from "./kv-arithmetic.js";
import type { KvPool } from "./kv-pool.js";
import { TileInputs, type TileValues } from "./tile-inputs.js";

/** Attention on the CPU, for a ragged batch. It loops over the step's tiles, and gathers each one's context from the pool. */
export class TiledAttention implements AttentionKernel {
  readonly tokenAxes = [1, "tokens"];
  /** By the windows of the layers so far. Each needs its `tileFeeds`. */
  readonly tiles = new Map<number | undefined, TileInputs>();
  private readonly fresh: Value[][] = [];

  constructor(
    private readonly g: Graph,
    private readonly arithmetic: KvArithmetic,
    private readonly pool: KvPool,
    private readonly settingsOf: (layer: number) => AttentionSettings,
  ) {}

  attend(layer: number, projections: Projections): Value {
    const { g, arithmetic } = this;
    const settings = this.settingsOf(layer);
    const { heads, kvHeads, headDim, window, looksAhead = false } = settings;
    const [q, k, v] = normedHeads(g, settings, projections, arithmetic.roundsKeys);
    const rowsOf = (x: Value): Value => g.reshape(x, -1, headDim);
    const [roped, keys] = [this.rope(q, heads, settings), this.rope(k, kvHeads, settings)];
    const { queries, fresh } = arithmetic.encode([rowsOf(roped), rowsOf(keys), rowsOf(v)]);
    const tiles = this.tiles.get(window) ?? new TileInputs(g, window, looksAhead);
    this.tiles.set(window, tiles);
    const attended = tiles.map((tile) => {
      const own = queries.map((rows) => g.op("Gather", [rows, tile.queryRows]));
      const softmax = (scores: Value): Value =>
        g.op("Softmax", [g.add(g.reshape(scores, 0, heads / kvHeads, -1, 0), tile.mask)], { axis: -1 });
      return rowsOf(arithmetic.attend(own, this.contextOf(tile, fresh), softmax, settings));
    });
    this.fresh.push(fresh);
    return g.reshape(arithmetic.decode(attended), 1, -1, heads * headDim);
  }

  finish(): void {
    this.pool.addOutputs(this.g, this.fresh);
  }

  /** The pool's blocks, with the step's own rows written where the pool will hold them. */
  private contextOf({ blocks, freshRows, freshSlot }: TileValues, fresh: readonly Value[]): Value[] {
    const { g, pool } = this;
    return pool.gather(g, this.fresh.length, blocks).map((gathered, index) => {
      const { type, width } = pool.planes[index];
      // The declared shape lets ONNX Runtime scatter in place, which saves copying the context again.
      const shaped = (x: Value): Value => g.declare(x, type, ["lanes", 1, "slots", width]);
      const inputs = [
        shaped(g.reshape(gathered, 0, 1, -1, width)),
        g.op("Gather", [fresh[index], freshRows]),
        freshSlot,
      ];
      return shaped(g.op("TensorScatter", inputs));
    });
  }

  private rope(x: Value, heads: number, { rope }: AttentionSettings): Value {
    const { g } = this;
    if (!rope) return x;
    const positions = g.input("positions", "int64", this.tokenAxes);
    return g.op("ms.RotaryEmbedding", [x, positions, ...ropeValues(g, rope)], {
      num_heads: heads,
      rotary_embedding_dim: 2 * rope.cos.dims[1],
      // Otherwise a step of several sequences is refused when it has more tokens than one context.
      is_packed_batching: 1,
    });
  }
}
