import type { ModelSpec } from "../../shared/model/spec.js";
import type { RopeTable } from "../weights/rope-table.js";
import type { Attention } from "./decoder.js";
import type { Graph, Value } from "./graph.js";

/** The new tokens' Q, K and V, [batch, tokens, heads × headDim], and the past, [batch, kvHeads, context, headDim]. */
interface Operands {
  readonly q: Value;
  readonly k: Value;
  readonly v: Value;
  readonly pastKeys: Value;
  readonly pastValues: Value;
}

/**
 * Attention on the CPU, for a rectangle of sequences × new tokens. The binding reads inputs in place but copies
 * outputs, so the pools are inputs, and only the new K and V come out, for the runner to store.
 */
export class GatheredAttention implements Attention {
  readonly tokenAxes = ["batch", "tokens"];
  private readonly fresh: Value[] = [];

  constructor(
    private readonly g: Graph,
    private readonly spec: ModelSpec,
    private readonly poolType: "float32" | "float16",
    private readonly rope: RopeTable | undefined,
  ) {}

  attend(_layer: number, q: Value, k: Value, v: Value): Value {
    const { g } = this;
    const pool = this.fresh.length;
    const operands = {
      q: this.rotate(q),
      k: this.rotate(k),
      v,
      pastKeys: this.past(pool),
      pastValues: this.past(pool + 1),
    };
    this.fresh.push(operands.k, v);
    return g.choose(
      g.input("decoding", "bool", []),
      () => this.decode(operands),
      () => this.prefill(operands),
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
  private decode({ q, k, v, pastKeys, pastValues }: Operands): Value {
    const { g } = this;
    const { kvHeads, headDim } = this.spec;
    const byHead = (x: Value): Value => g.reshape(x, 0, kvHeads, -1, headDim);
    const queries = byHead(q);
    const score = (keys: Value): Value =>
      g.op("ms.FusedMatMul", [queries, keys], { transB: 1, alpha: { float: headDim ** -0.5 } });
    const scores = g.op("Concat", [score(pastKeys), score(byHead(k))], { axis: -1 });
    const weights = g.op("Softmax", [g.add(scores, g.input("mask", "float32", ["batch", 1, 1, "scores"]))], {
      axis: -1,
    });
    const [onPast, onNew] = g.ops("Split", [weights, g.input("past_and_new", "int64", [2])], [true, true], {
      axis: -1,
    });
    return g.reshape(g.add(g.op("MatMul", [onPast, pastValues]), g.op("MatMul", [onNew, byHead(v)])), 0, 1, -1);
  }

  /** Many new tokens. Time goes on the scores, which this operator computes in tiles that stay in the cache. */
  private prefill({ q, k, v, pastKeys, pastValues }: Operands): Value {
    const { g } = this;
    const lengths = [g.input("last_positions", "int32", ["batch"]), g.input("total_tokens", "int32", [1])];
    const heads = { num_heads: this.spec.heads, kv_num_heads: this.spec.kvHeads };
    return g.ops("ms.GroupQueryAttention", [q, k, v, pastKeys, pastValues, ...lengths], [true, true, true], heads)[0];
  }

  private rotate(x: Value): Value {
    const { g, rope } = this;
    if (!rope) return x;
    const positions = g.input("positions", "int64", this.tokenAxes);
    return g.op("ms.RotaryEmbedding", [x, positions, g.external("cos", rope.cos), g.external("sin", rope.sin)]);
  }

  /** A block is one head's part of one page. */
  private past(index: number): Value {
    const { g } = this;
    const { kvHeads, headDim } = this.spec;
    const pool = g.input(`pool_${index}`, this.poolType, ["blocks", "page_tokens", headDim]);
    const blocks = g.op("Gather", [pool, g.input("block_table", "int32", ["batch", kvHeads, "table"])]);
    return g.cast(g.reshape(blocks, 0, 0, -1, headDim), "float32");
  }
}
