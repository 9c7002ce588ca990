import type { Kernels } from "../../shared/devices.js";
import { COMPUTE_TYPES, type Slab } from "../../shared/model/layout.js";
import { ABSENT, type Graph, type Value } from "./graph.js";

/** Keeps a token of zeros from being divided by zero. */
const LEAST_MEAN_SQUARE = 1e-12;
/** silu(gate) × up, from gate and up rows that alternate. */
const SWIGLU = {
  activation_type: "swiglu",
  swiglu_fusion: 1,
  activation_alpha: { float: 1 },
  activation_beta: { float: 0 },
};

function bitsOf({ format }: Slab): number {
  return format === "q8" ? 8 : 4;
}

/** The weights in one cache file, as values and products in a graph. */
export class UnitWeights {
  constructor(
    private readonly g: Graph,
    private readonly kernels: Kernels,
    private readonly file: string,
    private readonly slabs: readonly Slab[],
  ) {}

  vector(name: string): Value {
    return this.partsOf(this.slabsOf(name)[0])[0];
  }

  /** From float32 to the type that products are computed in. */
  narrow(x: Value): Value {
    return this.kernels === "cpu" ? x : this.g.cast(x, COMPUTE_TYPES[this.kernels]);
  }

  widen(x: Value): Value {
    return this.kernels === "cpu" ? x : this.g.cast(x, "float32");
  }

  /** x·Wᵀ, plus the bias when the weight has one. */
  linear(name: string, x: Value): Value {
    const product = this.product(name, x);
    return this.isBiased(name) ? this.g.add(product, this.narrow(this.vector(`${name}.bias`))) : product;
  }

  /**
   * `linear` from float32 to float32, for values that float16 may not hold. On a GPU each token is divided by its
   * root mean square before the product, and multiplied by it afterwards.
   */
  wideLinear(name: string, x: Value): Value {
    const { g } = this;
    if (this.kernels === "cpu") return this.linear(name, x);
    const squares = g.op("ReduceSum", [g.mul(x, x), g.ints(1)]);
    const mean = g.mul(squares, g.float(1 / this.slabsOf(name)[0].weight.columns));
    const size = g.op("Sqrt", [g.add(mean, g.float(LEAST_MEAN_SQUARE))]);
    const product = g.mul(this.widen(this.product(name, this.narrow(g.op("Div", [x, size])))), size);
    return this.isBiased(name) ? g.add(product, this.vector(`${name}.bias`)) : product;
  }

  /** For each token, the `active` experts with the highest logits, weighted by the softmax of those logits. */
  routed(up: string, down: string, x: Value, logits: Value, active: number): Value {
    const [first, second] = [up, down].map((name) => this.slabsOf(name)[0]);
    const inputs = [x, logits, ...this.partsOf(first), ABSENT, ...this.partsOf(second)];
    const options = { ...SWIGLU, k: active, normalize_routing_weights: 1 };
    if (first.format === "float") return this.g.op("ms.MoE", inputs, options);
    return this.g.op("ms.QMoE", inputs, {
      ...options,
      expert_weight_bits: bitsOf(first),
      block_size: first.block,
      // CUDA would otherwise take the weights to be in its own layout already.
      weights_prepacked: 0,
      ...(this.kernels === "cpu" && { accuracy_level: 4 }),
    });
  }

  private isBiased(name: string): boolean {
    return this.slabsOf(`${name}.bias`).length > 0;
  }

  private product(name: string, x: Value): Value {
    const products = this.slabsOf(name).map((slab) => this.multiply(x, slab));
    return products.length === 1 ? products[0] : this.g.op("Concat", products, { axis: -1 });
  }

  private multiply(x: Value, slab: Slab): Value {
    const inputs = [x, ...this.partsOf(slab)];
    const onCpu = this.kernels === "cpu";
    if (slab.format === "float") return this.g.op(onCpu ? "ms.FusedMatMul" : "Gemm", inputs, { transB: 1 });
    const shape = { K: slab.weight.columns, N: slab.rows, bits: bitsOf(slab), block_size: slab.block };
    // Level 4 rounds activations to int8 by blocks within a row, so no row takes a scale from another.
    // On WebGPU it has ten times the error of level 0.
    return this.g.op("ms.MatMulNBits", inputs, { ...shape, accuracy_level: onCpu ? 4 : 0 });
  }

  private slabsOf(name: string): Slab[] {
    return this.slabs.filter((slab) => slab.weight.name === name);
  }

  private partsOf(slab: Slab): Value[] {
    return slab.parts.map((part) => this.g.external(`${this.file}@${part.offset}`, { file: this.file, ...part }));
  }
}
