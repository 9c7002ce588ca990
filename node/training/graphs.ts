// The graphs that training runs, built from the same maths as those that serve.
import { layoutOf } from "../../shared/model/layout.js";
import { attentionsIn } from "../../shared/model/parts/block.js";
import type { LmHead } from "../../shared/model/parts/head.js";
import type { Part } from "../../shared/model/slab-formats.js";
import { blockWeightsOf, headWeightsOf } from "../../shared/model/weights.js";
import type { LayerParameters, Matrix } from "../../shared/training/parameters.js";
import { block } from "../model/block.js";
import { Carried } from "../model/carried.js";
import { gradients } from "../model/gradients.js";
import { Graph, type Value } from "../model/graph.js";
import { head } from "../model/head.js";
import { Float32Residual } from "../model/residual.js";
import type { Adapt } from "../model/unit-weights.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { FrozenWeights } from "./frozen-weights.js";
import { PackedAttention } from "./packed-attention.js";

export interface TrainingGraph {
  readonly graph: Graph;
  /** The inputs that come from the unit's cache file. */
  readonly parts: ReadonlyMap<string, Part>;
}

/** The input of a trained matrix. Its gradient is the output that has "d_" before this. */
export function matrixName({ start }: Matrix): string {
  return `lora_${start}`;
}

export function matricesIn({ modules }: LayerParameters): Matrix[] {
  return modules.flatMap(({ a, b }) => [a, b]);
}

function trainedAdapter(g: Graph, { modules }: LayerParameters, scale: number): Adapt {
  const times = (x: Value, matrix: Matrix, factor: number): Value =>
    g.op("ms.FusedMatMul", [x, g.input(matrixName(matrix), "float32", matrix.dims)], {
      transB: 1,
      alpha: { float: factor },
    });
  return ({ name }, x, product) => {
    const own = modules.filter(({ weight }) => weight.name === name);
    return g.add(product, g.concat(...own.map(({ a, b }) => times(times(x, a, scale), b, 1))));
  };
}

/**
 * Forward, it gives "output" from "hidden". Backward, it computes the layer again, and from "gradient" gives those of
 * "hidden" and of each matrix.
 */
export function layerGraph(
  cache: LayerCache,
  layer: number,
  parameters: LayerParameters,
  scale: number,
  direction: "forward" | "backward",
): TrainingGraph {
  const { spec } = cache.model;
  const g = new Graph();
  const w = new FrozenWeights(g, layoutOf(cache.model, layer, cache).slabs, trainedAdapter(g, parameters, scale));
  const dims = [1, "tokens", spec.hidden];
  const hidden = g.input("hidden", "float32", dims);
  const stream = new Float32Residual(g, hidden);
  const kernel = new PackedAttention(g, attentionsIn([spec.blocks[layer]])[0]);
  block(g, w, blockWeightsOf(spec, layer), { number: layer, kernel, carried: new Carried(g, spec, hidden) }, stream);
  if (direction === "forward") g.output("output", "float32", stream.total());
  else {
    const wanted = [hidden, ...matricesIn(parameters).map(matrixName)];
    const found = gradients(g, stream.total(), g.input("gradient", "float32", dims), wanted);
    for (const [index, name] of wanted.entries()) g.output(`d_${name}`, "float32", found[index]);
  }
  g.prune();
  return { graph: g, parts: w.parts };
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

/** The "loss" of the rows "logit_rows" of "hidden" and, backward, the gradient of "weight" times that. */
export function headGraph(cache: LayerCache, output: LmHead, direction: "forward" | "backward"): TrainingGraph {
  const { spec } = cache.model;
  const g = new Graph();
  const w = new FrozenWeights(g, layoutOf(cache.model, "head", cache).slabs);
  const hidden = g.input("hidden", "float32", [1, "tokens", spec.hidden]);
  const logits = g.reshape(head(g, w, headWeightsOf(spec, output), hidden), -1, spec.vocabulary);
  const loss = crossEntropy(g, logits, g.input("targets", "int32", ["rows", 1]));
  g.output("loss", "float32", loss);
  if (direction === "backward") {
    g.output("d_hidden", "float32", gradients(g, loss, g.input("weight", "float32", [1]), [hidden])[0]);
  }
  g.prune();
  return { graph: g, parts: w.parts };
}
