import { bufferBytesOf, type Device } from "../../../shared/devices.js";
import { COMPUTE_TYPES } from "../../../shared/model/slab-formats.js";
import type { Graph, Value } from "../../model/graph.js";
import type { ProductKernels } from "../../model/kernels.js";

/** Keeps a token of zeros from being divided by zero. */
const LEAST_MEAN_SQUARE = 1e-12;

/** A GPU computes its products in float16. */
export function gpuProducts(g: Graph, device: Device): ProductKernels {
  const narrow = (x: Value): Value => g.cast(x, COMPUTE_TYPES.gpu);
  const widen = (x: Value): Value => g.cast(x, "float32");
  return {
    narrow,
    widen,
    // Each token is divided by its root mean square before the product, and multiplied by it afterwards.
    wideProduct(x, columns, product) {
      const squares = g.op("ReduceSum", [g.mul(x, x), g.ints(1)]);
      const mean = g.mul(squares, g.float(1 / columns));
      const size = g.op("Sqrt", [g.add(mean, g.float(LEAST_MEAN_SQUARE))]);
      return g.mul(widen(product(narrow(g.op("Div", [x, size])))), size);
    },
    floatOperator: "Gemm",
    // Level 4, which the CPU uses, has ten times the error of level 0 on WebGPU.
    quantisedAttributes: { accuracy_level: 0 },
    quantisedExpertsAttributes: {},
    joinedBytes: bufferBytesOf(device),
    expertsBytes: bufferBytesOf(device),
  };
}
