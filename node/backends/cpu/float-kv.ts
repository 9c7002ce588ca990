import type { Graph } from "../../model/graph.js";
import type { KvArithmetic } from "./kv-arithmetic.js";

/** Keeps keys and values as `type`, and computes in float32. */
export function floatKv(g: Graph, headDim: number, type: "float32" | "float16"): KvArithmetic {
  return {
    planes: [
      { name: "keys", type, width: headDim },
      { name: "values", type, width: headDim },
    ],
    valueBytes: type === "float32" ? 4 : 6,
    roundsKeys: false,
    encode: ([q, k, v]) => ({ queries: [q], fresh: [g.cast(k, type), g.cast(v, type)] }),
    attend([queries], [keys, values], softmax, { scale = headDim ** -0.5 }) {
      const scores = g.op("ms.FusedMatMul", [queries, g.cast(keys, "float32")], { transB: 1, alpha: { float: scale } });
      return g.op("MatMul", [g.reshape(softmax(scores), 0, 1, -1, 0), g.cast(values, "float32")]);
    },
    decode: (rows) => rows,
  };
}
