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
  /** Slabs that lie end to end are multiplied as one, up to this size. */
  readonly joinedBytes: number;
  /** The largest tensor of experts that one operator may take. */
  readonly expertsBytes: number;
}

/** The RMS norms of each head's query and key, which come before rope. The gains are float32. */
export interface HeadNorms {
  readonly epsilon: number;
  readonly queryGain: Value;
  readonly keyGain: Value;
}

/** What one layer attends with. */
export interface Projections {
  /** Every head's query, then key, then value, on the last axis. */
  readonly qkv: Value;
  /** Q, K and V have been divided by this, and so will the output be. It is always 1 on the CPU. */
  readonly shrink: number;
  readonly norms?: HeadNorms;
  /** For each head, a logit that joins the denominator of its softmax. It is float32. */
  readonly sinks?: Value;
}

/** How a device lays tokens out and attends over its KV pool. */
export interface AttentionKernel {
  /** The axes before the hidden one. */
  readonly tokenAxes: readonly (number | string)[];
  /** Applies the norms and rope, and attends over the pool and the new tokens. Heads are side by side on the last axis. */
  attend(layer: number, projections: Projections): Value;
}
