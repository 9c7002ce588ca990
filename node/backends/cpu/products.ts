import type { ProductKernels } from "../../model/kernels.js";

/** Rounds activations to int8 by blocks within a row, so no row takes a scale from another. */
const INT8_ACTIVATIONS = { accuracy_level: 4 };

/** The CPU computes in float32, so nothing is narrowed. */
export const CPU_PRODUCTS: ProductKernels = {
  narrow: (x) => x,
  widen: (x) => x,
  wideProduct: (x, _columns, product) => product(x),
  floatOperator: "ms.FusedMatMul",
  quantisedAttributes: INT8_ACTIVATIONS,
  quantisedExpertsAttributes: INT8_ACTIVATIONS,
  // Packing a matrix takes as much memory again, so slabs stay apart.
  joinedBytes: 0,
  expertsBytes: Infinity,
};
