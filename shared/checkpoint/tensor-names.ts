// Releases of transformers, and MLX, save one model's tensors in several ways. A manifest has only one.
import { invalid } from "../errors.js";
import { quote } from "../format.js";
import type { Experts } from "../model/parts/experts.js";
import type { ModelSpec } from "../model/spec.js";
import type { TensorLocation } from "./location.js";
import type { Scheme } from "./packed/scheme.js";
import { bytesOfTensor } from "./safetensors.js";

type Entry = [string, TensorLocation];

const RENAMINGS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^((model|language_model|transformer|bert|distilbert|roberta)\.)+/, ""],
  [/^vision_tower\.(?!vision_model\.)/, "vision_tower.vision_model."],
  [/LayerNorm\.gamma$/, "LayerNorm.weight"],
  [/LayerNorm\.beta$/, "LayerNorm.bias"],
];

/** The experts' module, one of their matrices, and which piece of it this is: `_scale_inv` or `.scales`, say. */
const STACKED = /^(.*\.(?:experts|switch_mlp))\.(gate_up|gate|up|down)_proj(?:_(\w+)|\.(\w+))?$/;

function membersOf({ modules }: Experts, matrix: string): string[] {
  if (matrix === "gate_up") return [modules.gate, modules.up];
  return [matrix === "gate" ? modules.gate : matrix === "up" ? modules.up : modules.down];
}

/** A tensor whose first axis is the experts, as one for each expert and module. Undefined for any other tensor. */
function unstack({ blocks }: ModelSpec, name: string, location: TensorLocation, scheme?: Scheme): Entry[] | undefined {
  const [, stack, matrix, ending, piece = ending ? `weight_${ending}` : "weight"] = STACKED.exec(name) ?? [];
  const experts = stack && blocks.map(({ feedForward }) => feedForward).find((each) => each.kind === "experts");
  const [count, allRows = 1, ...rest] = location.shape;
  if (!experts || count !== experts.count) return undefined;
  const owner = stack.replace(/switch_mlp$/, "experts");
  const members = membersOf(experts, matrix);
  // Gate and up may share one row of scales.
  const shares = allRows === 1 ? 1 : members.length;
  if (shares > 1 && piece.includes("scale") && scheme?.tiles.some(([rows]) => experts.intermediate % rows !== 0)) {
    throw invalid(`tensor ${quote(name)} has tiles that span gate and up; use a version with its experts saved singly`);
  }
  if (!owner.endsWith(experts.modules.experts) || allRows % shares !== 0) return undefined;
  const shape = [allRows / shares, ...rest];
  // Any other type is refused by name, if it is used.
  const bytes = bytesOfTensor({ dtype: location.dtype, shape }) ?? 0;
  return Array.from({ length: count }, (_, expert) =>
    members.map(
      (member, index): Entry => [
        `${owner}.${expert}.${member}.${piece}`,
        { ...location, shape, offset: location.offset + (expert * shares + (index % shares)) * bytes },
      ],
    ),
  ).flat();
}

function renamed({ checkpoint }: ModelSpec, stored: string): string {
  const name = RENAMINGS.reduce((changed, [pattern, to]) => changed.replace(pattern, to), stored);
  // MLX calls every model's decoder this.
  const isDecoder = stored.startsWith("language_model.") && /^(layers|embed_tokens|norm)\./.test(name);
  return isDecoder && checkpoint.blocksModule.startsWith("text_model.") ? `text_model.${name}` : name;
}

/** MLX keeps a convolution as [out, height, width, in]. */
function withChannelOrder({ tower }: ModelSpec, name: string, location: TensorLocation): TensorLocation {
  const [outputs, height, width, channels] = location.shape;
  const isLast = tower && name === `${tower.input.module}.weight` && height === width && channels < width;
  return isLast ? { ...location, shape: [outputs, channels, height, width], channelsLast: true } : location;
}

/** The manifest's entries for one tensor of a checkpoint. */
export function entriesFor(spec: ModelSpec, stored: string, location: TensorLocation, scheme?: Scheme): Entry[] {
  const name = renamed(spec, stored);
  return unstack(spec, name, location, scheme) ?? [[name, withChannelOrder(spec, name, location)]];
}
