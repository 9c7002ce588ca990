// Makes each quantised matrix one entry of the manifest, `NAME.weight`, with the shape that transformers gives it.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Manifest } from "../../model/manifest.js";
import type { ModelSpec } from "../../model/spec.js";
import type { Source, Weight } from "../../model/weight-list.js";
import { allWeightsOf, storedShape } from "../../model/weights.js";
import { isFp8Type } from "../encodings/fp8.js";
import { MXFP4_PAIRS } from "../encodings/mxfp4.js";
import { type TensorLocation, valuesIn } from "../location.js";
import { FORMATS } from "./formats.js";
import { Module } from "./module.js";
import type { Scheme } from "./scheme.js";

type Tensors = Map<string, TensorLocation>;

/** For quantising activations and KV, which stay as they are here, or known from the config. */
const UNNEEDED =
  /\.((input|output|activation|weight_activation|q|k|v|kv|prob)_(scale|scale_ub|zero_point)|weight_shape)$/;
/** What is left of a module that the model does not use, such as a tied head, or that stayed in floats. */
const PIECES = /^(.*)\.(qweight|qzeros|g_idx|scales|biases|weight_(packed|scale|scale_inv|zero_point|g_idx))$/;

/** The matrix's shape in transformers. Only a tensor itself knows how a vector of any shape is cut into rows. */
function shapeOf(weight: Weight, source: Source, stored: TensorLocation | undefined): number[] {
  const shape = storedShape(weight, source);
  if (weight.kind !== "vector") return shape;
  const rows = stored?.shape[0] || 1;
  return [rows, valuesIn(shape) / rows];
}

function entryFor(scheme: Scheme, weight: Weight, source: Source, left: Tensors): TensorLocation | undefined {
  const { fold, turns } = FORMATS[scheme.format];
  const stored = left.get(source.tensor);
  const shape = shapeOf(weight, source, stored);
  const isTurned = weight.transposed && turns !== undefined;
  const flipped = isTurned || stored?.flipped;
  const [rows, columns] = flipped ? shape.toReversed() : shape;
  const module = new Module(source.tensor.replace(/\.weight$/, ""), { rows, columns }, left);
  const alternate = module.find("weight_blocks")?.alternate;
  const folded = fold(module, scheme);
  if (!folded) {
    return stored && isTurned && turns === "all" ? { ...stored, shape: stored.shape.toReversed(), flipped } : undefined;
  }
  const { dtype, levels, packing } = folded;
  if (weight.kind === "vector" && isFp8Type(dtype)) {
    throw invalid(`tensor ${quote(source.tensor)} in ${levels.file} is ${dtype}, but only a matrix may be quantised`);
  }
  const flat = weight.anyShape || undefined;
  return { file: levels.file, dtype, shape, offset: levels.offset, flipped, alternate, packing: { ...packing, flat } };
}

/** Leaves one tensor, `NAME.weight`, of each module, for `modelOf` to ignore or to refuse. */
function dropPieces(left: Tensors, entries: Tensors, used: ReadonlySet<string>): void {
  for (const [name, location] of left) {
    const [, module, piece] = PIECES.exec(name) ?? [];
    if ((piece === "qweight" || piece === "weight_packed") && !used.has(`${module}.weight`)) {
      left.set(`${module}.weight`, location);
    }
    if (module || UNNEEDED.test(name)) left.delete(name);
    // AutoGPTQ saved a bias of zeros for every module that has none.
    else if (!used.has(name) && entries.get(name.replace(/\.bias$/, ".weight"))?.dtype === "GPTQ") left.delete(name);
  }
}

/** Such as "AWQ 4-bit", from what most of the values are. */
function labelOf({ format }: Scheme, entries: Tensors): string | undefined {
  const values = new Map<string, number>();
  for (const { dtype, shape, packing } of entries.values()) {
    if (!packing) continue;
    const label = isFp8Type(dtype) ? "FP8" : dtype === MXFP4_PAIRS ? "MXFP4" : `${format} ${packing.bits}-bit`;
    values.set(label, (values.get(label) ?? 0) + valuesIn(shape));
  }
  return [...values].sort(([, a], [, b]) => b - a)[0]?.[0];
}

export function foldPieces(
  spec: ModelSpec,
  scheme: Scheme,
  tensors: Manifest["tensors"],
): Pick<Manifest, "tensors" | "quantisation"> {
  const left: Tensors = new Map(Object.entries(tensors));
  const entries: Tensors = new Map();
  const used = new Set<string>();
  for (const weight of allWeightsOf(spec)) {
    for (const source of weight.sources) {
      const isNew = !used.has(source.tensor);
      used.add(source.tensor);
      if (!isNew || !source.tensor.endsWith(".weight") || (weight.kind === "vector" && !weight.anyShape)) continue;
      const entry = entryFor(scheme, weight, source, left);
      if (entry) entries.set(source.tensor, entry);
    }
  }
  dropPieces(left, entries, used);
  const quantisation = labelOf(scheme, entries);
  return { tensors: Object.fromEntries([...left, ...entries]), ...(quantisation && { quantisation }) };
}
