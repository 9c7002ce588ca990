// A unit's quantised weights in a training graph. They are inputs, read from the cache file for each run, so that one
// graph serves every layer of a shape and the node holds no second copy of its shard.
import { ACTIVATION_LEVELS, KV_LEVELS } from "../../shared/model/integer-levels.js";
import { OFFSETS_BLOCK, type Part, type Slab } from "../../shared/model/slab-formats.js";
import { CPU_PRODUCTS } from "../backends/cpu/products.js";
import type { Graph, Value } from "../model/graph.js";
import type { RoundedRows } from "../model/rounding.js";
import { type Adapt, bitsOf, UnitWeights } from "../model/unit-weights.js";

export class FrozenWeights extends UnitWeights {
  /** By the names of their inputs. */
  readonly parts = new Map<string, Part>();

  constructor(g: Graph, slabs: readonly Slab[], adapt?: Adapt) {
    super(g, CPU_PRODUCTS, "", slabs, adapt);
  }

  /** A GPU's files have float16 where a CPU's have float32. */
  protected override external(part: Part): Value {
    const name = `part_${part.offset}`;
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
    return g.withGradient(super.multiply(x, slab, rounded), [x], (dy) => [
      g.apart(() => this.backThroughBytes(dy, slab)),
    ]);
  }

  /** Its rows' scales include the step of the activations' levels, which this product has none of. */
  private backThroughBytes(dy: Value, slab: Slab): Value {
    const { g } = this;
    const [columnsFirst, scales] = this.partsOf(slab);
    const inputs = [g.mul(dy, scales), g.cast(columnsFirst, "float32")];
    return g.op("ms.FusedMatMul", inputs, { transB: 1, alpha: { float: ACTIVATION_LEVELS } });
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
