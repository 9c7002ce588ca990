// The graphs that training runs, built from the same maths as those that serve.
import { layoutOf } from "../../shared/model/layout.js";
import { attentionsIn, type BranchWeights } from "../../shared/model/parts/block.js";
import type { LmHead } from "../../shared/model/parts/head.js";
import type { Part } from "../../shared/model/slab-formats.js";
import { blockWeightsOf, headWeightsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import type { LayerParameters, Matrix, TrainedModule } from "../../shared/training/parameters.js";
import { block } from "../model/block.js";
import { Carried } from "../model/carried.js";
import { gradients } from "../model/gradients.js";
import { Graph, type Value } from "../model/graph.js";
import { head } from "../model/head.js";
import { Float32Residual, type Residual } from "../model/residual.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { FrozenWeights } from "./frozen-weights.js";
import { PackedAttention } from "./packed-attention.js";

export type Direction = "forward" | "backward";
export const BRANCHES = ["mixer", "feedForward"] as const;
export type BranchName = (typeof BRANCHES)[number];

export interface TrainingGraph {
  readonly graph: Graph;
  /** The inputs that come from the unit's cache file. */
  readonly parts: ReadonlyMap<string, Part>;
}

/** A layer, and what is trained in it. `scale` multiplies each B·A. */
export interface LayerToTrain {
  readonly layer: number;
  readonly parameters: LayerParameters;
  readonly scale: number;
}

/** The input of a trained matrix. Its gradient is the output that has "d_" before this. */
export function matrixName({ start }: Matrix): string {
  return `lora_${start}`;
}

/** One module's B, with rows of zeros for the other modules of its weight. */
function amongZeros(g: Graph, b: Value, modules: readonly TrainedModule[], index: number): Value {
  const rowsIn = (some: readonly TrainedModule[]): number => sum(some.map(({ rows }) => rows));
  return g.op("Pad", [b, g.ints(0, rowsIn(modules.slice(0, index)), 0, 0, rowsIn(modules.slice(index + 1)), 0)]);
}

/** A stream that passes over all of a block's branches but one. */
class OneBranch extends Float32Residual {
  constructor(
    g: Graph,
    hidden: Value,
    private readonly chosen: BranchWeights<unknown>,
  ) {
    super(g, hidden);
  }

  override add(...[w, weights, run]: Parameters<Residual["add"]>): void {
    if (weights === this.chosen) super.add(w, weights, run);
  }
}

/**
 * One branch of a layer. Forward, it gives "output" from "hidden". Backward, it computes the branch again, and from
 * "gradient" gives those of "hidden" and of each of `matrices`.
 */
export function branchGraph(
  cache: LayerCache,
  { layer, parameters, scale }: LayerToTrain,
  branch: BranchName,
  direction: Direction,
): TrainingGraph & { readonly matrices: readonly Matrix[] } {
  const { spec } = cache.model;
  const g = new Graph();
  const matrices: Matrix[] = [];
  function trained(matrix: Matrix): Value {
    matrices.push(matrix);
    return g.reshape(g.input(matrixName(matrix), "float32", matrix.dims), 1, ...matrix.dims);
  }
  const w = new FrozenWeights(g, layoutOf(cache.model, layer, cache), ({ name }, x, product) => {
    const own = parameters.modules.filter(({ weight }) => weight.name === name);
    // The modules of a fused weight take two products together, which spares passes over their wide outputs.
    const a = g.transpose(g.concat(...own.map((module) => g.transpose(trained(module.a), 0, 2, 1))), 0, 2, 1);
    const b = g.concat(...own.map((module, index) => amongZeros(g, trained(module.b), own, index)));
    const narrow = g.op("ms.FusedMatMul", [x, a], { transB: 1, alpha: { float: scale } });
    return g.add(product, g.op("ms.FusedMatMul", [narrow, b], { transB: 1 }));
  });
  const dims = [1, "tokens", spec.hidden];
  const hidden = g.input("hidden", "float32", dims);
  const weights = blockWeightsOf(spec, layer);
  const stream = new OneBranch(g, hidden, weights[branch]);
  const kernel = new PackedAttention(g, attentionsIn([spec.blocks[layer]])[0]);
  block(g, w, weights, { number: layer, kernel, carried: new Carried(g, spec, hidden) }, stream);
  if (direction === "forward") g.output("output", "float32", stream.total());
  else {
    const wanted = [hidden, ...matrices.map(matrixName)];
    const found = gradients(g, stream.total(), g.input("gradient", "float32", dims), wanted);
    for (const [index, name] of wanted.entries()) g.output(`d_${name}`, "float32", found[index]);
  }
  g.prune();
  return { graph: g, parts: w.parts, matrices };
}

/** The summed cross-entropy of `targets`, which is [rows, 1]. */
function crossEntropy(g: Graph, logits: Value, targets: Value): Value {
  const logprobs = g.op("LogSoftmax", [logits], { axis: -1 });
  const picked = g.op("GatherElements", [logprobs, targets], { axis: 1 });
  const loss = g.op("Neg", [g.op("ReduceSum", [picked])]);
  return g.withGradient(loss, [logits], (dy) => {
    const lessOne = g.op("Sub", [g.op("Exp", [picked]), g.float(1)]);
    return [g.mul(g.op("ScatterElements", [g.op("Exp", [logprobs]), targets, lessOne], { axis: 1 }), dy)];
  });
}

/** The "loss" of the rows "logit_rows" of "hidden" and, backward, its gradient. */
export function headGraph(cache: LayerCache, output: LmHead, direction: Direction): TrainingGraph {
  const { spec } = cache.model;
  const g = new Graph();
  const w = new FrozenWeights(g, layoutOf(cache.model, "head", cache));
  const hidden = g.input("hidden", "float32", [1, "tokens", spec.hidden]);
  const logits = g.reshape(head(g, w, headWeightsOf(spec, output), hidden), -1, spec.vocabulary);
  const loss = crossEntropy(g, logits, g.input("targets", "int32", ["rows", 1]));
  g.output("loss", "float32", loss);
  if (direction === "backward") {
    g.output("d_hidden", "float32", gradients(g, loss, g.float(1), [hidden])[0]);
  }
  g.prune();
  return { graph: g, parts: w.parts };
}
