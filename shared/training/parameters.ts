// What is trained: an A and a B for each projection of each layer. A layer's lie end to end in one array.
import { type AdaptableModule, adaptableModulesOf } from "../adapters/modules.js";
import type { Block } from "../model/parts/block.js";
import type { ModelSpec } from "../model/spec.js";

/** A state has the parameters, and then each of AdamW's two moments. */
export const STATE_PARTS = 3;
export const DEFAULT_RANK = 8;
export const MAX_RANK = 256;
/** Open at once, on one gateway. */
export const MAX_RUNS = 8;

/** A matrix's place among its layer's parameters. */
export interface Matrix {
  readonly start: number;
  readonly end: number;
  readonly dims: readonly [number, number];
}

export interface TrainedModule extends AdaptableModule {
  readonly a: Matrix;
  readonly b: Matrix;
}

export interface LayerParameters {
  readonly modules: readonly TrainedModule[];
  readonly count: number;
}

export function parametersIn(spec: ModelSpec, layer: number, rank: number): LayerParameters {
  let count = 0;
  function place(rows: number, columns: number): Matrix {
    count += rows * columns;
    return { start: count - rows * columns, end: count, dims: [rows, columns] };
  }
  const modules = adaptableModulesOf(spec, layer).map((module) => ({
    ...module,
    a: place(rank, module.weight.columns),
    b: place(module.rows, rank),
  }));
  return { modules, count };
}

function untrainablePartOf({ mixer, feedForward, layerInput }: Block): string | undefined {
  if (feedForward.kind !== "dense") return "experts";
  if (mixer.kind !== "attention") return mixer.kind === "delta" ? "recurrent layers" : "latent attention";
  if (layerInput || mixer.lends || mixer.borrows) return "inputs that pass from layer to layer";
  return mixer.sinksTensor || mixer.gated || mixer.rope?.interleaved ? "this kind of attention" : undefined;
}

/** Undefined for a model that can be trained. */
export function whyUntrainable({ blocks, output, purpose }: ModelSpec): string | undefined {
  if (purpose || output.kind !== "logits") return "it does not generate text";
  const part = blocks.map(untrainablePartOf).find(Boolean);
  return part && `Ringlet has no backward pass for ${part}`;
}
