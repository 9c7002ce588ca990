import { layoutOf } from "../../shared/model/layout.js";
import { OFFSETS_BLOCK, type Part, type Slab } from "../../shared/model/slab-formats.js";
import { joinSlabs, loneExpertOf } from "../../shared/model/slabs.js";
import type { Linear, Weight } from "../../shared/model/weight-list.js";
import type { Unit } from "../../shared/model/weights.js";
import { type LayerCache, unitFile } from "../weights/layer-cache.js";
import type { Attributes, Graph, Value } from "./graph.js";
import type { ProductKernels } from "./kernels.js";
import { rescore } from "./rescoring.js";
import { integerProduct, type RoundedRows, rotated, roundedRows } from "./rounding.js";

export function bitsOf({ format }: Slab): number {
  return format === "q8" ? 8 : 4;
}

/** Adds the adapters' updates to `product`, which is x·matrixᵀ. */
export type Adapt = (matrix: Weight, x: Value, product: Value) => Value;

/** Turns the declared weights of one cache file into values and products in a graph. */
export class UnitWeights {
  static of(g: Graph, kernels: ProductKernels, cache: LayerCache, unit: Unit, adapt?: Adapt): UnitWeights {
    return new UnitWeights(g, kernels, unitFile(cache, unit), layoutOf(cache.model, unit, cache).slabs, adapt);
  }

  /** The slabs of one matrix share the means of its input's blocks. */
  private readonly means = new Map<string, Value>();

  constructor(
    protected readonly g: Graph,
    readonly kernels: ProductKernels,
    private readonly file: string,
    private readonly slabs: readonly Slab[],
    private readonly adapt: Adapt = (_matrix, _x, product) => product,
  ) {}

  vector(weight: Weight): Value {
    return this.partsOf(this.slabsOf(weight)[0])[0];
  }

  /**
   * Divided by `divisor`, in the type of the device's products. ONNX Runtime works it out once, as it loads the graph.
   */
  narrowVector(weight: Weight, divisor: number): Value {
    const { g } = this;
    const vector = this.vector(weight);
    return this.kernels.narrow(divisor === 1 ? vector : g.mul(vector, g.float(1 / divisor)));
  }

  /** Takes and gives the type of the device's products. Both `x` and the result are divided by `divisor`. */
  linear({ matrix, bias }: Linear, x: Value, divisor = 1): Value {
    const product = this.product(matrix, x);
    return bias ? this.g.add(product, this.narrowVector(bias, divisor)) : product;
  }

  /** `linear` from float32 to float32, for values that float16 may not hold. */
  wideLinear({ matrix, bias }: Linear, x: Value): Value {
    const product = this.kernels.wideProduct(x, matrix.columns, (narrowed) => this.product(matrix, narrowed));
    return bias ? this.g.add(product, this.vector(bias)) : product;
  }

  /** `factor` × x·matrixᵀ, for a small matrix that is never quantised. */
  floatProduct(matrix: Weight, x: Value, factor: number): Value {
    const [values] = this.partsOf(this.slabsOf(matrix)[0]);
    return this.adapt(
      matrix,
      x,
      this.g.op(this.kernels.floatOperator, [x, values], { transB: 1, alpha: { float: factor } }),
    );
  }

  /** x·matrixᵀ, for one expert of a stack that is run singly. */
  expertProduct(stack: Weight, expert: number, x: Value): Value {
    const product = this.multiply(x, loneExpertOf(this.slabsOf(stack)[0], expert));
    // Each expert is in a branch of its own, whose values the others cannot use.
    this.means.clear();
    return product;
  }

  slabsOf({ name }: Weight): Slab[] {
    return this.slabs.filter((slab) => slab.weight.name === name);
  }

  /** A slab's values and, if it is quantised, its scales and any zeros or offsets. */
  partsOf(slab: Slab): Value[] {
    return slab.parts.map((part) => this.external(part));
  }

  protected external(part: Part): Value {
    return this.g.external(`${this.file}@${part.offset}`, { file: this.file, ...part });
  }

  private product(matrix: Weight, x: Value): Value {
    const { g } = this;
    const slabs = joinSlabs(this.slabsOf(matrix), this.kernels.joinedBytes);
    const turned = slabs.some((slab) => slab.rotated) ? rotated(g, x, matrix.columns) : x;
    const rounded = slabs.some(({ format }) => format === "rows8") ? roundedRows(g, turned) : undefined;
    const products = slabs.map((slab) => {
      const input = slab.order ? g.op("Gather", [x, this.external(slab.order)], { axis: -1 }) : x;
      return this.multiply(slab.rotated ? turned : input, slab, rounded);
    });
    return this.adapt(matrix, x, g.concat(...products));
  }

  /** `rounded` is `x` as bytes, which the slabs of one matrix share. */
  protected multiply(x: Value, slab: Slab, rounded?: RoundedRows): Value {
    const { g } = this;
    const { format, held, rows, block, weight } = slab;
    const parts = this.partsOf(slab);
    if (rounded && format === "rows8") return integerProduct(g, rounded, parts);
    if (format === "float") return g.op(this.kernels.floatOperator, [x, ...parts], { transB: 1 });
    const shape = { K: weight.columns, N: rows, bits: bitsOf(slab), block_size: block };
    const product = this.blockwise(x, parts.slice(0, held?.shift === "zeros" ? 3 : 2), shape);
    if (held?.shift === "offsets") return g.add(product, this.offsetsProduct(x, slab, parts.slice(2)));
    return format === "rescored" ? rescore(g, product, x, parts.slice(2), rows) : product;
  }

  private blockwise(x: Value, parts: readonly Value[], shape: Attributes): Value {
    return this.g.op("ms.MatMulNBits", [x, ...parts], { ...shape, ...this.kernels.quantisedAttributes });
  }

  /** What the blocks' offsets add to a product. They are stored times the block's size, so they multiply its mean. */
  private offsetsProduct(x: Value, { rows, block, weight }: Slab, offsets: readonly Value[]): Value {
    const { g } = this;
    const blocks = weight.columns / block;
    const key = `${x} ${block}`;
    const means =
      this.means.get(key) ?? g.op("ReduceMean", [g.reshape(x, -1, blocks, block), g.ints(-1)], { keepdims: 0 });
    this.means.set(key, means);
    if (offsets.length === 1) return g.op(this.kernels.floatOperator, [means, ...offsets], { transB: 1 });
    return this.blockwise(means, offsets, { K: blocks, N: rows, bits: 8, block_size: OFFSETS_BLOCK });
  }
}
