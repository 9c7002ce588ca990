// What the maths leaves to a device. node/backends/ has these for the CPU and for GPUs.
import type { Attributes, Value } from "./graph.js";

/** How a device multiplies. Its products may be computed in a narrower type than float32. */
export interface ProductKernels {
  /** From float32 to the type of its products. */
  readonly narrow: (x: Value) => Value;
  readonly widen: (x: Value) => Value;
  /** Applies `product` from float32 to float32, to rows of `columns` values that the narrower type may not hold. */
  wideProduct(x: Value, columns: number, product: (narrowed: Value) => Value): Value;
  /** The operator for x·Wᵀ when W is not quantised. */
  readonly floatOperator: string;
  /** What it adds to the attributes of MatMulNBits, and of QMoE. */
  readonly quantisedAttributes: Attributes;
  readonly quantisedExpertsAttributes: Attributes;
}

/** How a device lays tokens out and attends over its KV pool. */
export interface AttentionKernel {
  /** The axes before the hidden one. */
  readonly tokenAxes: readonly (number | string)[];
  /** Whether it rounds each head's query and key to bytes that share a scale. */
  readonly roundsKeys: boolean;
  /** Applies rope, and attends over the pool and the new tokens. Heads are side by side on the last axis. */
  attend(layer: number, q: Value, k: Value, v: Value): Value;
}
