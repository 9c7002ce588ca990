// A unit's quantised weights in a training graph. They are inputs, read from the cache file for each run, so that one
// graph serves every layer of a shape and the node holds no second copy of its shard.
import { ACTIVATION_LEVELS, KV_LEVELS } from "../../shared/model/integer-levels.js";
import type { UnitLayout } from "../../shared/model/layout.js";
import { OFFSETS_BLOCK, type Part, type Slab } from "../../shared/model/slab-formats.js";
import { CPU_PRODUCTS } from "../backends/cpu/products.js";
import { ELEMENT_TYPES, type Graph, type Value } from "../model/graph.js";
import type { RoundedRows } from "../model/rounding.js";
import { type Adapt, bitsOf, UnitWeights } from "../model/unit-weights.js";

/** A gradient's bytes are within ±this, so that no pair of products saturates: 255 × (64 + 64). */
const GRADIENT_LEVELS = 64;
/** Keeps a row of zeros from being divided by zero. */
const LEAST_PEAK = 1e-30;
/** A `rows8` slab's columns are a multiple of this. */
const FLOAT_PIECES = 16;

// These two give dy·levels for a `rows8` slab. Its scales include the step of the activations' levels, which they undo.

/**
 * Each row of `dy` becomes a high and a low byte, which hold it to 1/16,384 of its peak. The weights are the left
 * operand, since they are stored transposed, and that one must be unsigned. `columnsFirst` is their levels plus 128.
 */
function backInBytes(g: Graph, dy: Value, columnsFirst: Value, { rows }: Slab): Value {
  const flat = g.reshape(dy, -1, rows);
  const extreme = (operator: string): Value => g.op(operator, [flat, g.ints(1)], { keepdims: 0 });
  const peaks = g.op("Max", [extreme("ReduceMax"), g.op("Neg", [extreme("ReduceMin")]), g.float(LEAST_PEAK)]);
  const highSteps = g.mul(peaks, g.float(1 / GRADIENT_LEVELS));
  const lowSteps = g.mul(highSteps, g.float(1 / (2 * GRADIENT_LEVELS)));
  const rounded = (x: Value, steps: Value): Value =>
    g.op("QuantizeLinear", [x, steps], { axis: 0, output_dtype: ELEMENT_TYPES.int8 });
  const high = rounded(flat, highSteps);
  const low = rounded(g.op("Sub", [flat, g.op("DequantizeLinear", [high, highSteps], { axis: 0 })]), lowSteps);
  const sums = g.op("ms.MatMulIntegerToFloat", [
    columnsFirst,
    g.transpose(g.op("Concat", [high, low], { axis: 0 }), 1, 0),
    g.scalar("float32", ACTIVATION_LEVELS),
    g.concat(highSteps, lowSteps),
    g.scalar("uint8", 128),
  ]);
  const [ofHigh, ofLow] = g.ops("Split", [sums], [true, true], { axis: 1, num_outputs: 2 });
  return g.op("Unsqueeze", [g.transpose(g.add(ofHigh, ofLow), 1, 0), g.ints(0)]);
}

/** In pieces, since the whole slab as floats would be four times its size. */
function backInFloats(g: Graph, dy: Value, columnsFirst: Value, { rows }: Slab): Value {
  const pieces = g.reshape(columnsFirst, FLOAT_PIECES, -1, rows);
  const byColumn = g.repeat(g.count(FLOAT_PIECES), (piece) => {
    const inputs = [g.cast(g.op("Gather", [pieces, piece]), "float32"), g.reshape(dy, -1, rows)];
    return g.op("ms.FusedMatMul", inputs, { transB: 1, alpha: { float: ACTIVATION_LEVELS } });
  });
  return g.op("Unsqueeze", [g.transpose(byColumn, 1, 0), g.ints(0)]);
}

export class FrozenWeights extends UnitWeights {
  /** By the names of their inputs. */
  readonly parts = new Map<string, Part>();
  private readonly isHead: boolean;
  private readonly fileBytes: number;

  constructor(g: Graph, { unit, slabs, bytes }: UnitLayout, adapt?: Adapt) {
    super(g, CPU_PRODUCTS, "", slabs, adapt);
    this.isHead = unit === "head";
    this.fileBytes = bytes;
  }

  /** A GPU's files have float16 where a CPU's have float32. */
  protected override external(part: Part): Value {
    const name = `${part.type}_at_${part.offset}`;
    this.parts.set(name, part);
    const input = this.g.input(name, part.type, part.dims);
    return part.type === "float16" ? this.g.cast(input, "float32") : input;
  }

  /** The gradient is that of the weights' exact product, also where the forward one rounds its input to bytes. */
  protected override multiply(x: Value, slab: Slab, rounded?: RoundedRows): Value {
    const { g } = this;
    if (slab.format !== "rows8") {
      const y = g.apart(() => g.op("ms.FusedMatMul", [x, this.floatsOf(slab)], { transB: 1 }));
      return g.withGradient(y, [x], (dy) => [g.apart(() => g.op("MatMul", [dy, this.floatsOf(slab)]))]);
    }
    const [columnsFirst, scales] = this.partsOf(slab);
    // The logits' gradient has a long tail of tiny values, which rounding would lose.
    const back = (dy: Value): Value =>
      this.isHead ? backInFloats(g, dy, columnsFirst, slab) : backInBytes(g, dy, this.unsigned(slab.parts[0]), slab);
    return g.withGradient(super.multiply(x, slab, rounded), [x], (dy) => [g.apart(() => back(g.mul(dy, scales)))]);
  }

  /** UnitSessions puts a copy of the file's bytes, plus 128, after them, since ONNX Runtime is slow to convert them. */
  private unsigned(part: Part): Value {
    return this.external({ ...part, type: "uint8", offset: this.fileBytes + part.offset });
  }

  /** [rows, columns]. */
  private floatsOf(slab: Slab): Value {
    const { g } = this;
    const { format, held, rows, block, weight } = slab;
    const parts = this.partsOf(slab);
    if (format === "float") return parts[0];
    if (format === "rescored") {
      const steps = g.mul(parts[3], g.float(1 / KV_LEVELS));
      const zeros = g.constant(`zeros(${rows})`, "uint8", [rows], new Uint8Array(rows).fill(KV_LEVELS));
      return g.op("DequantizeLinear", [parts[2], steps, zeros], { axis: 0 });
    }
    const levels = parts.slice(0, held?.shift === "zeros" ? 3 : 2);
    const values = this.unpacked(levels, rows, weight.columns, bitsOf(slab), block);
    if (held?.shift !== "offsets") return values;
    const stored = parts.slice(2);
    const offsets =
      stored.length === 1 ? stored[0] : this.unpacked(stored, rows, weight.columns / block, 8, OFFSETS_BLOCK);
    // They are stored times the block's size.
    const each = g.reshape(g.mul(offsets, g.float(1 / block)), rows, -1, 1);
    return g.reshape(g.add(g.reshape(values, rows, -1, block), each), rows, -1);
  }

  /** Looking up every row is several times quicker than any other way to dequantise blocks. */
  private unpacked(
    [levels, ...rest]: readonly Value[],
    rows: number,
    columns: number,
    bits: number,
    block: number,
  ): Value {
    const { g } = this;
    const everyRow = g.op("Range", [g.count(0), g.count(rows), g.count(1)]);
    const attributes = { bits, block_size: block, gather_axis: 0, quantize_axis: 1 };
    const padded = g.op("ms.GatherBlockQuantized", [g.reshape(levels, rows, -1), everyRow, ...rest], attributes);
    return columns % block === 0 ? padded : g.op("Slice", [padded, g.ints(0), g.ints(columns), g.ints(1)]);
  }
}
