import type { Kernels } from "../../shared/devices.js";
import { COMPUTE_TYPES, type Slab } from "../../shared/model/layout.js";
import type { Graph, Value } from "./graph.js";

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
    const products = this.slabsOf(name).map((slab) => this.multiply(x, slab));
    const product = products.length === 1 ? products[0] : this.g.op("Concat", products, { axis: -1 });
    return this.slabsOf(`${name}.bias`).length > 0
      ? this.g.add(product, this.narrow(this.vector(`${name}.bias`)))
      : product;
  }

  private multiply(x: Value, slab: Slab): Value {
    const inputs = [x, ...this.partsOf(slab)];
    const onCpu = this.kernels === "cpu";
    if (slab.format === "float") return this.g.op(onCpu ? "ms.FusedMatMul" : "Gemm", inputs, { transB: 1 });
    const shape = { K: slab.weight.columns, N: slab.rows, bits: slab.format === "q8" ? 8 : 4, block_size: slab.block };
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
