// A 4-bit head is half the bytes to read, and its error matters only in the few logits that could be drawn.
import { KV_LEVELS, RESCORED_LOGITS } from "../../shared/model/integer-levels.js";
import type { Graph, Value } from "./graph.js";
import { byPeak, signedLevels } from "./rounding.js";

/** Replaces the best of `rough`, which is [1, tokens, rows], with the products of `x` and those rows' bytes. */
export function rescore(g: Graph, rough: Value, x: Value, [levels, rowPeaks]: readonly Value[], rows: number): Value {
  const [, best] = g.ops("TopK", [rough, g.ints(Math.min(rows, RESCORED_LOGITS))], [true, true], { sorted: 0 });
  const { shares, peaks } = byPeak(g, x);
  const sums = g.op("ms.MatMulIntegerToFloat", [
    g.op("Gather", [levels, best]),
    g.reshape(signedLevels(g, shares, KV_LEVELS), 0, 0, -1, 1),
    g.scalar("float32", 1 / KV_LEVELS ** 2),
    g.scalar("float32", 1),
    g.scalar("uint8", KV_LEVELS),
  ]);
  const exact = g.mul(g.mul(g.reshape(sums, 0, 0, -1), g.op("Gather", [rowPeaks, best])), peaks);
  return g.op("ScatterElements", [rough, best, exact], { axis: -1 });
}
