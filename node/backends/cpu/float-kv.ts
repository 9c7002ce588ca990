import type { Graph } from "../../model/graph.js";
import type { AttentionSettings } from "../attention-settings.js";
import type { KvArithmetic } from "./kv-arithmetic.js";

/** Keeps keys and values as `type`, and computes in float32. */
export function floatKv(
  g: Graph,
  { headDim, keysAreValues }: AttentionSettings,
  type: "float32" | "float16",
): KvArithmetic {
  const names = keysAreValues ? ["keys"] : ["keys", "values"];
  return {
    planes: names.map((name) => ({ name, type, width: headDim })),
    valueBytes: type === "float32" ? 4 : 6,
    roundsKeys: false,
    encode: ([q, ...kept]) => ({ queries: [q], fresh: names.map((_, plane) => g.cast(kept[plane], type)) }),
    attend([queries], context, softmax, { scale = headDim ** -0.5 }) {
      const [keys, values = keys] = context.map((plane) => g.cast(plane, "float32"));
      const scores = g.op("ms.FusedMatMul", [queries, keys], { transB: 1, alpha: { float: scale } });
      return g.op("MatMul", [g.reshape(softmax(scores), 0, 1, -1, 0), values]);
    },
    decode: (rows) => rows,
  };
}
