import type { Carried } from "./carried.js";
import type { Graph, Value } from "./graph.js";
import type { AttentionKernel } from "./kernels.js";

/** What a block works with, beside its weights and the stream. */
export interface Layer {
  /** Its number in the whole model, which also names its KV or state. */
  readonly number: number;
  readonly kernel: AttentionKernel;
  readonly carried: Carried;
}

/** Cuts the last axis of a value that has a row for each token into `dims`. */
export function reshapeTokens(g: Graph, { kernel }: Layer, x: Value, ...dims: number[]): Value {
  return g.reshape(x, ...kernel.tokenAxes.map(() => 0), ...dims);
}

/** From any shape to the device's, with a row of `width` for each token. */
export function stackTokens(g: Graph, { kernel }: Pick<Layer, "kernel">, x: Value, width: number): Value {
  return g.reshape(x, ...kernel.tokenAxes.slice(1).map(() => 1), -1, width);
}
