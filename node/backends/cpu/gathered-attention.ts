import type { Graph, Value } from "../../model/graph.js";
import type { AttentionKernel } from "../../model/kernels.js";
import { type AttentionSettings, ropeValues, scoreAttributes } from "../attention-settings.js";

/** The new tokens' Q, K and V, [batch, tokens, heads × headDim], and the past, [batch, kvHeads, context, headDim]. */
interface Operands {
  readonly q: Value;
  readonly k: Value;
  readonly v: Value;
  readonly pastKeys: Value;
  readonly pastValues: Value;
}

/** Windowed layers gather less of the past, so they have their own inputs to describe it. */
export function pastInput(name: string, window: number | undefined): string {
  return window ? `window_${name}` : name;
}

/**
 * Attention on the CPU, for a rectangle of sequences × new tokens. The binding reads inputs in place but copies
 * outputs, so the pools are inputs, and only the new K and V come out, for the runner to store.
 */
export class GatheredAttention implements AttentionKernel {
  readonly tokenAxes = ["batch", "tokens"];
  /** The windows of the layers so far. Each needs its `pastInput`s fed. */
  readonly windows = new Set<number | undefined>();
  private readonly fresh: Value[] = [];

  constructor(
    private readonly g: Graph,
    private readonly poolType: "float32" | "float16",
    private readonly settingsOf: (layer: number) => AttentionSettings,
  ) {}

  attend(layer: number, q: Value, k: Value, v: Value): Value {
    const { g } = this;
    const settings = this.settingsOf(layer);
    const pool = this.fresh.length;
    const operands = {
      q: this.rotate(q, settings.heads, settings),
      k: this.rotate(k, settings.kvHeads, settings),
      v,
      pastKeys: this.past(pool, settings),
      pastValues: this.past(pool + 1, settings),
    };
    this.windows.add(settings.window);
    this.fresh.push(operands.k, v);
    return g.choose(
      g.input("decoding", "bool", []),
      () => this.decode(operands, settings),
      () => this.prefill(operands, settings),
    );
  }

  /** Adds the output "new_kv": [batch, tokens, pools × kvHeads × headDim], in the order of the pool inputs. */
  finish(): void {
    const { g, poolType } = this;
    g.output("new_kv", poolType, g.cast(g.op("Concat", this.fresh, { axis: 2 }), poolType));
  }

  /**
   * One new token for each sequence. Time goes on moving the past about, so the past and the new token are scored
   * apart, which saves copying one onto the other, and the heads that share a KV head read it once, as rows.
   */
  private decode({ q, k, v, pastKeys, pastValues }: Operands, settings: AttentionSettings): Value {
    const { g } = this;
    const { kvHeads, headDim, window, scale = headDim ** -0.5 } = settings;
    const byHead = (x: Value): Value => g.reshape(x, 0, kvHeads, -1, headDim);
    const queries = byHead(q);
    const score = (keys: Value): Value =>
      g.op("ms.FusedMatMul", [queries, keys], { transB: 1, alpha: { float: scale } });
    const scores = g.op("Concat", [score(pastKeys), score(byHead(k))], { axis: -1 });
    const mask = g.input(pastInput("mask", window), "float32", ["batch", 1, 1, pastInput("scores", window)]);
    const weights = g.op("Softmax", [g.add(scores, mask)], { axis: -1 });
    const sizes = g.input(pastInput("past_and_new", window), "int64", [2]);
    const [onPast, onNew] = g.ops("Split", [weights, sizes], [true, true], { axis: -1 });
    return g.reshape(g.add(g.op("MatMul", [onPast, pastValues]), g.op("MatMul", [onNew, byHead(v)])), 0, 1, -1);
  }

  /** Many new tokens. Time goes on the scores, which this operator computes in tiles that stay in the cache. */
  private prefill({ q, k, v, pastKeys, pastValues }: Operands, settings: AttentionSettings): Value {
    const { g } = this;
    const lengths = [
      g.input(pastInput("last_positions", settings.window), "int32", ["batch"]),
      g.input(pastInput("total_tokens", settings.window), "int32", [1]),
    ];
    const options = {
      num_heads: settings.heads,
      kv_num_heads: settings.kvHeads,
      ...scoreAttributes(settings),
    };
    return g.ops("ms.GroupQueryAttention", [q, k, v, pastKeys, pastValues, ...lengths], [true, true, true], options)[0];
  }

  private rotate(x: Value, heads: number, { rope }: AttentionSettings): Value {
    const { g } = this;
    if (!rope) return x;
    const positions = g.input("positions", "int64", this.tokenAxes);
    return g.op("ms.RotaryEmbedding", [x, positions, ...ropeValues(g, rope)], {
      num_heads: heads,
      rotary_embedding_dim: 2 * rope.cos.dims[1],
    });
  }

  /** A block is one head's part of one page. */
  private past(index: number, { kvHeads, headDim, window }: AttentionSettings): Value {
    const { g } = this;
    const pool = g.input(`pool_${index}`, this.poolType, ["blocks", "page_tokens", headDim]);
    const table = g.input(pastInput("block_table", window), "int32", ["batch", kvHeads, pastInput("table", window)]);
    const blocks = g.op("Gather", [pool, table]);
    return g.cast(g.reshape(blocks, 0, 0, -1, headDim), "float32");
  }
}
