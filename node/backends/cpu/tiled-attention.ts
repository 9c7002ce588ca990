import type { Graph, Value } from "../../model/graph.js";
import type { AttentionKernel, Projections } from "../../model/kernels.js";
import { type AttentionSettings, ofLayer, ropeValues } from "../attention-settings.js";
import { applyRope } from "../rotation.js";
import { normedHeads } from "./head-norms.js";
import type { KvGroup } from "./kv-group.js";
import type { TileValues } from "./tile-inputs.js";

/**
 * The share of a softmax that is left once `sinks` join its denominator, which follows from the best score and weight.
 */
function shareBesideSinks(g: Graph, scores: Value, weights: Value, sinks: Value): Value {
  const [bestScore, bestWeight] = [scores, weights].map((x) => g.op("ReduceMax", [x, g.ints(-1)]));
  const ofSinks = g.mul(bestWeight, g.op("Exp", [g.op("Sub", [sinks, bestScore])]));
  return g.op("Reciprocal", [g.add(ofSinks, g.float(1))]);
}

/** Attention on the CPU, for a ragged batch. It loops over the step's tiles, and gathers each one's context from the pool. */
export class TiledAttention implements AttentionKernel {
  readonly tokenAxes = [1, "tokens"];

  /** Both maps are by layer. */
  constructor(
    private readonly g: Graph,
    private readonly groups: ReadonlyMap<number, KvGroup>,
    private readonly settings: ReadonlyMap<number, AttentionSettings>,
  ) {}

  attend(layer: number, projections: Projections): Value {
    const { g } = this;
    const [group, settings] = [ofLayer(this.groups, layer), ofLayer(this.settings, layer)];
    const { arithmetic } = group;
    const { heads, kvHeads, headDim } = settings;
    const [q, k, v] = normedHeads(g, settings, projections, arithmetic.roundsKeys);
    const rowsOf = (x: Value): Value => g.reshape(x, -1, headDim);
    const [roped, keys] = [this.rope(q, heads, settings), this.rope(k, kvHeads, settings)];
    const { queries, fresh } = arithmetic.encode([rowsOf(roped), rowsOf(keys), rowsOf(v)]);
    const attended = group.tiles.map((tile) => {
      const own = queries.map((rows) => g.op("Gather", [rows, tile.queryRows]));
      const softmax = (scores: Value): Value => this.softmax(scores, tile, settings, projections.sinks);
      return rowsOf(arithmetic.attend(own, this.contextOf(group, tile, fresh), softmax, settings));
    });
    group.fresh.push(fresh);
    return g.reshape(arithmetic.decode(attended), 1, -1, heads * headDim);
  }

  private softmax(scores: Value, tile: TileValues, { heads, kvHeads }: AttentionSettings, sinks?: Value): Value {
    const { g } = this;
    const masked = g.add(g.reshape(scores, 0, heads / kvHeads, -1, 0), tile.mask);
    const weights = g.op("Softmax", [masked], { axis: -1 });
    if (!sinks) return weights;
    const own = g.op("Gather", [sinks, g.op("Mod", [tile.queryRows, g.scalar("int32", heads)])]);
    return g.mul(weights, shareBesideSinks(g, masked, weights, g.reshape(own, 0, heads / kvHeads, -1, 1)));
  }

  /** The pool's blocks, with the step's own rows written where the pool will hold them. */
  private contextOf(group: KvGroup, { blocks, freshRows, freshSlot }: TileValues, fresh: readonly Value[]): Value[] {
    const { g } = this;
    const { pool } = group;
    return pool.gather(g, group.fresh.length, blocks).map((gathered, index) => {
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

  private rope(x: Value, heads: number, { headDim, rope, fedRope }: AttentionSettings): Value {
    const { g } = this;
    if (fedRope) return applyRope(g, x, heads, headDim, fedRope);
    if (!rope) return x;
    const positions = g.input("positions", "int64", this.tokenAxes);
    return g.op("ms.RotaryEmbedding", [x, positions, ...ropeValues(g, rope)], {
      num_heads: heads,
      rotary_embedding_dim: 2 * rope.cos.dims[1],
      interleaved: Number(rope.interleaved ?? false),
      // Otherwise a step of several sequences is refused when it has more tokens than one context.
      is_packed_batching: 1,
    });
  }
}
