// Attention over bytes. Both products are exact in integers and everything else works along one row, so a token's
// result is the same in any batch and any chunk.
import { KV_LEVELS } from "../../../shared/model/integer-levels.js";
import type { Graph, Value } from "../../model/graph.js";
import { byPeak, rotationMatrix, signedLevels, unsignedLevels } from "../../model/rounding.js";
import type { KvArithmetic } from "./kv-arithmetic.js";
import { BLOCK_TOKENS } from "./tiles.js";

/** One byte would lose the long tail of small weights, so each is two digits in this base. */
const BASE = 128;
/** The low digit is a rounding error, so it has a sign. */
const DIGIT_ZERO = BASE / 2;
const HIGH_LEVELS = 2 * KV_LEVELS - DIGIT_ZERO;

/**
 * Deep in a context, thousands of weights may each be under half of the low digit's step, and all would round to zero.
 * A different fraction of a step is added at each slot of a block, so that they round up as often as their size merits.
 */
const DITHER = Float32Array.from(
  { length: BLOCK_TOKENS },
  (_, slot) => ((slot + 0.5) / BLOCK_TOKENS - 0.5) / (HIGH_LEVELS * BASE),
);

/** The input called `rowsInput` says how many rows each of Q, K and V has in a step. */
export function integerKv(g: Graph, headDim: number, rowsInput: string): KvArithmetic {
  const rotation = rotationMatrix(g, headDim);
  const one = g.scalar("float32", 1);
  const sideways = (x: Value): Value => g.transpose(x, 0, 1, 3, 2);
  const asRow = (scales: Value): Value => g.reshape(scales, 0, 1, 1, -1);

  /** weights × values, for weights from 0 to 1. */
  function weighted(weights: Value, values: Value): Value {
    const blocks = g.op("Div", [g.op("Shape", [weights], { start: -1 }), g.ints(BLOCK_TOKENS)]);
    const shares = g.add(weights, g.op("Tile", [g.constant("dither", "float32", [BLOCK_TOKENS], DITHER), blocks]));
    const zero = g.scalar("uint8", DIGIT_ZERO);
    const highStep = g.scalar("float32", 1 / HIGH_LEVELS);
    const high = g.op("QuantizeLinear", [shares, highStep, zero]);
    const lowStep = g.scalar("float32", 1 / (HIGH_LEVELS * BASE));
    const low = g.op("Sub", [
      g.cast(g.op("QuantizeLinear", [shares, lowStep, g.scalar("uint16", DIGIT_ZERO)]), "uint8"),
      g.mul(high, g.scalar("uint8", BASE)),
    ]);
    const digits = g.reshape(g.op("Concat", [high, low], { axis: 1 }), 0, 1, -1, 0);
    const step = g.scalar("float32", 1 / (HIGH_LEVELS * BASE * KV_LEVELS));
    const sums = g.op("ms.MatMulIntegerToFloat", [digits, values, one, step, zero]);
    const [highSums, lowSums] = g.ops("Split", [sums], [true, true], { axis: 2, num_outputs: 2 });
    return g.add(g.mul(highSums, g.float(BASE)), lowSums);
  }

  return {
    planes: [
      { name: "keys", type: "uint8", width: headDim },
      { name: "values", type: "int8", width: headDim },
      { name: "key_peaks", type: "float32", width: 1 },
      { name: "value_peaks", type: "float32", width: 1 },
    ],
    valueBytes: 1,
    roundsKeys: true,

    encode(rows) {
      const { shares, peaks } = byPeak(g, g.op("MatMul", [g.op("Concat", rows, { axis: 0 }), rotation]));
      const apart = (x: Value): Value[] => g.ops("Split", [x, g.input(rowsInput, "int64", [3])], [true, true, true]);
      const [q, k, v] = apart(shares);
      const [queryPeaks, keyPeaks, valuePeaks] = apart(peaks);
      return {
        queries: [signedLevels(g, q, KV_LEVELS), queryPeaks],
        fresh: [unsignedLevels(g, k, KV_LEVELS), signedLevels(g, v, KV_LEVELS), keyPeaks, valuePeaks],
      };
    },

    attend([queries, queryPeaks], [keys, values, keyPeaks, valuePeaks], softmax, { scale = headDim ** -0.5 }) {
      const step = g.scalar("float32", scale / KV_LEVELS ** 2);
      // The keys are on the left, where they need no repacking.
      const operands = [keys, sideways(queries), step, asRow(queryPeaks), g.scalar("uint8", KV_LEVELS)];
      const scores = g.mul(sideways(g.op("ms.MatMulIntegerToFloat", operands)), asRow(keyPeaks));
      const weights = g.mul(softmax(scores), asRow(valuePeaks));
      const peaks = g.op("ReduceMax", [weights, g.ints(-1)]);
      return g.mul(weighted(g.op("Div", [weights, peaks]), values), g.reshape(peaks, 0, 1, -1, 1));
    },

    decode: (rows) => g.op("MatMul", [rows, rotation]),
  };
}
