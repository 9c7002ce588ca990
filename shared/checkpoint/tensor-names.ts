// Releases of transformers save one model's tensors in several ways. A manifest has only one.
import { FLOAT_BYTES, isFloatType } from "../floats.js";
import type { ModelSpec } from "../model/spec.js";
import type { TensorLocation } from "./location.js";

const RENAMINGS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^((model|language_model|transformer|bert|distilbert|roberta)\.)+/, ""],
  [/^vision_tower\.(?!vision_model\.)/, "vision_tower.vision_model."],
  [/LayerNorm\.gamma$/, "LayerNorm.weight"],
  [/LayerNorm\.beta$/, "LayerNorm.bias"],
];

/** A tensor of [experts, rows, columns] as one for each expert and module. Undefined for any other tensor. */
function unfuse({ blocks }: ModelSpec, name: string, location: TensorLocation): [string, TensorLocation][] | undefined {
  const [, owner, fused] = /^(.*)\.(gate_up_proj|down_proj)$/.exec(name) ?? [];
  const { dtype, shape, offset } = location;
  if (!owner || shape.length !== 3) return undefined;
  const experts = blocks.map(({ feedForward }) => feedForward).find((each) => each.kind === "experts");
  if (!experts || !owner.endsWith(experts.modules.experts) || shape[0] !== experts.count) return undefined;
  const { count, modules: names } = experts;
  const modules = fused === "down_proj" ? [names.down] : [names.gate, names.up];
  const [rows, columns] = [shape[1] / modules.length, shape[2]];
  // `locate` refuses any other type by name.
  const bytes = isFloatType(dtype) ? rows * columns * FLOAT_BYTES[dtype] : 0;
  return Array.from({ length: count * modules.length }, (_, index) => [
    `${owner}.${Math.floor(index / modules.length)}.${modules[index % modules.length]}.weight`,
    { ...location, shape: [rows, columns], offset: offset + index * bytes },
  ]);
}

/** The manifest's entries for one tensor of a checkpoint. */
export function entriesFor(spec: ModelSpec, stored: string, location: TensorLocation): [string, TensorLocation][] {
  const name = RENAMINGS.reduce((renamed, [pattern, to]) => renamed.replace(pattern, to), stored);
  return unfuse(spec, name, location) ?? [[name, location]];
}
