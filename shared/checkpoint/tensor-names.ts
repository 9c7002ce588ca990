// Releases of transformers, and MLX, save one model's tensors in several ways. A manifest has only one.
import { invalid } from "../errors.js";
import { quote } from "../format.js";
import { expertsIn } from "../model/parts/block.js";
import type { Experts } from "../model/parts/experts.js";
import type { ModelSpec } from "../model/spec.js";
import { unitsOf, weightsOf } from "../model/weights.js";
import type { TensorLocation } from "./location.js";
import type { Scheme } from "./packed/scheme.js";
import { bytesOfTensor } from "./safetensors.js";

type Entry = [string, TensorLocation];

const RENAMINGS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^((model|language_model|transformer|bert|distilbert|roberta)\.)+/, ""],
  [/^vision_tower\.(?!vision_model\.)/, "vision_tower.vision_model."],
  [/\.block_sparse_moe\./, ".mlp."],
  [/(\.experts\.\d+)\.w1\./, "$1.gate_proj."],
  [/(\.experts\.\d+)\.w2\./, "$1.down_proj."],
  [/(\.experts\.\d+)\.w3\./, "$1.up_proj."],
  [/LayerNorm\.gamma$/, "LayerNorm.weight"],
  [/LayerNorm\.beta$/, "LayerNorm.bias"],
];

/** The experts' module, one of their matrices, and which piece of it this is: `_scale_inv` or `.scales`, say. */
const STACKED = /^(.*\.(?:experts|switch_mlp))\.(gate_up|gate|up|down)_proj(?:_(\w+)|\.(\w+))?$/;

function membersOf({ modules }: Experts, matrix: string): string[] {
  if (matrix === "gate_up") return [modules.gate, modules.up];
  return [matrix === "gate" ? modules.gate : matrix === "up" ? modules.up : modules.down];
}

function pieceFor(ending: string | undefined): string {
  if (ending === "bias") return ending;
  return ending ? `weight_${ending}` : "weight";
}

/** As `unstack`, where gate's and up's rows alternate, and floats are stored [in, out]. */
function unstackInTurn(owner: string, members: readonly string[], piece: string, location: TensorLocation): Entry[] {
  const [count, ...stored] = location.shape;
  const flipped = piece === "weight" || undefined;
  const [allRows = 1, ...rest] = flipped ? stored.toReversed() : stored;
  const shape = [Math.floor(allRows / members.length), ...rest];
  const bytes = bytesOfTensor({ dtype: location.dtype, shape: stored }) ?? 0;
  return Array.from({ length: count }, (_, expert) =>
    members.map((member, index): Entry => {
      const alternate = members.length === 1 ? undefined : index === 0 ? 0 : 1;
      const offset = location.offset + expert * bytes;
      return [`${owner}.${expert}.${member}.${piece}`, { ...location, shape, offset, flipped, alternate }];
    }),
  ).flat();
}

/** A tensor whose first axis is the experts, as one for each expert and module. Undefined for any other tensor. */
function unstack({ blocks }: ModelSpec, name: string, location: TensorLocation, scheme?: Scheme): Entry[] | undefined {
  const [, stack, matrix, ending, piece = pieceFor(ending)] = STACKED.exec(name) ?? [];
  const experts = stack && blocks.map(expertsIn).find(Boolean);
  const [count, allRows = 1, ...rest] = location.shape;
  if (!experts || count !== experts.count) return undefined;
  const owner = stack.replace(/switch_mlp$/, "experts");
  const members = membersOf(experts, matrix);
  if (experts.fusedInTurn && owner === stack) return unstackInTurn(owner, members, piece, location);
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

/** MLX adds Qwen3.5's 1 to the gains of its norms. Only the shape that it gives a convolution tells. */
export function markAddedGains(spec: ModelSpec, tensors: Record<string, TensorLocation>): void {
  const convolution = Object.entries(tensors).find(
    ([name]) => name.endsWith(".conv1d.weight") && name.startsWith("layers."),
  );
  if (convolution?.[1].shape.at(-1) !== 1) return;
  for (const { offset, sources } of unitsOf(spec, { start: 0, end: spec.layers }).flatMap((unit) =>
    weightsOf(spec, unit),
  )) {
    const [{ tensor }] = sources;
    if (offset && tensors[tensor]) tensors[tensor] = { ...tensors[tensor], added: offset };
  }
}
