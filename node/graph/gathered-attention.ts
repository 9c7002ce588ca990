import type { ModelSpec } from "../../shared/model/spec.js";
import type { RopeTable } from "../weights/rope-table.js";
import type { Attention } from "./decoder.js";
import type { Graph, Value } from "./graph.js";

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
    const { heads, kvHeads, headDim } = this.spec;
    const groupWidth = (heads / kvHeads) * headDim;
    // The query heads that share a KV head become extra rows: [kvHeads, batch, tokens × group, headDim].
    const grouped = g.op("Transpose", [g.reshape(this.rotate(q), 0, 0, kvHeads, groupWidth)], { perm: [2, 0, 1, 3] });
    const queries = g.reshape(grouped, 0, 0, -1, headDim);
    const keys = this.context(this.rotate(k));
    const values = this.context(v);
    const scores = g.op("ms.FusedMatMul", [queries, keys], { transB: 1, alpha: { float: headDim ** -0.5 } });
    const mask = g.input("mask", "float32", ["batch", "queries", "context"]);
    const mixed = g.op("MatMul", [g.op("Softmax", [g.add(scores, mask)], { axis: -1 }), values]);
    return g.reshape(g.op("Transpose", [g.reshape(mixed, 0, 0, -1, groupWidth)], { perm: [1, 2, 0, 3] }), 0, 0, -1);
  }

  /** Adds the output "new_kv": [batch, tokens, pools × kvHeads, headDim], in the order of the pool inputs. */
  finish(): void {
    this.g.output("new_kv", this.poolType, this.g.op("Concat", this.fresh, { axis: 2 }));
  }

  private rotate(x: Value): Value {
    const { g, rope } = this;
    if (!rope) return x;
    const positions = g.input("positions", "int64", this.tokenAxes);
    return g.op("ms.RotaryEmbedding", [x, positions, g.external("cos", rope.cos), g.external("sin", rope.sin)]);
  }

  /** Each sequence's pages from the next pool, with the new rows in their places: [kvHeads, batch, context, headDim]. */
  private context(rows: Value): Value {
    const { g, poolType } = this;
    const { kvHeads, headDim } = this.spec;
    const pool = g.input(`pool_${this.fresh.length}`, poolType, [kvHeads, "pages", "page_tokens", headDim]);
    const table = g.input("page_table", "int32", ["batch", "table"]);
    const past = g.reshape(g.op("Gather", [pool, table], { axis: 1 }), 0, 0, -1, headDim);
    // Rounded before use, so that a token reads the same now as it will from the pool.
    const fresh = g.cast(g.reshape(rows, 0, 0, kvHeads, headDim), poolType);
    this.fresh.push(fresh);
    const slots = g.input("slots", "int64", [...this.tokenAxes, kvHeads, 3]);
    return g.cast(g.op("ScatterND", [past, slots, fresh]), "float32");
  }
}
