// Releases of transformers, and MLX, save one model's tensors in several ways. A manifest has only one.
import { invalid } from "../errors.js";
import { isFloatType } from "../floats.js";
import { quote } from "../format.js";
import { isObject } from "../is-object.js";
import type { Manifest } from "../model/manifest.js";
import { expertsIn } from "../model/parts/block.js";
import type { Experts } from "../model/parts/experts.js";
import type { ModelSpec } from "../model/spec.js";
import { allWeightsOf } from "../model/weights.js";
import type { TensorLocation } from "./location.js";
import type { Scheme } from "./packed/scheme.js";
import { bytesOfTensor } from "./safetensors.js";

type Entry = [string, TensorLocation];

const RENAMINGS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^((model|language_model|transformer|bert|distilbert|roberta)\.)+/, ""],
  [/^vision_tower\.(?!vision_model\.)/, "vision_tower.vision_model."],
  [/\.block_sparse_moe\./, ".mlp."],
  [/\.experts\.switch_glu\./, ".experts."],
  [/(\.experts\.\d+)\.w1\./, "$1.gate_proj."],
  [/(\.experts\.\d+)\.w2\./, "$1.down_proj."],
  [/(\.experts\.\d+)\.w3\./, "$1.up_proj."],
  [/LayerNorm\.gamma$/, "LayerNorm.weight"],
  [/LayerNorm\.beta$/, "LayerNorm.bias"],
];

/** The experts' module, one of their matrices, and which piece of it this is: `_scale_inv` or `.scales`, say. */
const STACKED = /^(.*\.(?:experts|switch_mlp))\.(gate_up|gate|up|down)_proj(?:_(\w+)|\.(\w+))?$/;

/** MLX's halves of latent attention's expansion, each a stack of heads: the keys', which it transposes, or the values'. */
const BY_HEAD = /^(.*\.self_attn)\.(embed_q|unembed_out)\.(\w+)$/;
/** What gpt-oss has beside its matrices of floats, or in their place as MXFP4. */
const PIECES_IN_TURN = ["bias", "weight_blocks", "weight_scales"];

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
  const [, stack, matrix, ending, modulePiece] = STACKED.exec(name) ?? [];
  const experts = stack && blocks.map(expertsIn).find(Boolean);
  const [count, allRows = 1, ...rest] = location.shape;
  if (!experts || count !== experts.count) return undefined;
  const owner = stack.replace(/switch_mlp$/, "experts");
  const members = membersOf(experts, matrix);
  const piece = modulePiece ?? pieceFor(ending);
  // MLX makes a module of each of the three matrices, and stores those as any other model's.
  if (experts.fusedInTurn && (matrix === "gate_up" || !modulePiece)) {
    if (piece === "weight" ? isFloatType(location.dtype) : PIECES_IN_TURN.includes(piece)) {
      return unstackInTurn(owner, members, piece, location);
    }
    throw invalid(`tensor ${quote(name)} is ${location.dtype}, but this model's fused experts must be floats or MXFP4`);
  }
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

/** A tensor whose first axis is the heads, as one for each head. Undefined for any other tensor. */
function unstackHeads({ blocks }: ModelSpec, name: string, location: TensorLocation): Entry[] | undefined {
  const [, owner, half, piece] = BY_HEAD.exec(name) ?? [];
  const [count, ...stored] = location.shape;
  if (!owner || !blocks.some(({ mixer }) => mixer.kind === "latent" && mixer.heads === count)) return undefined;
  const module = half === "embed_q" ? "k_b_proj" : "v_b_proj";
  const flipped = (half === "embed_q" && piece === "weight") || undefined;
  const shape = flipped ? stored.toReversed() : stored;
  const bytes = bytesOfTensor({ dtype: location.dtype, shape }) ?? 0;
  return Array.from({ length: count }, (_, head) => [
    `${owner}.${module}.${head}.${piece}`,
    { ...location, shape, offset: location.offset + head * bytes, flipped },
  ]);
}

/** Only the tensors' names tell that each head's expansion is apart, and a spec follows from the config alone. */
export function configFor(config: Manifest["config"], tensors: Manifest["tensors"]): Manifest["config"] {
  if (!Object.hasOwn(tensors, "layers.0.self_attn.k_b_proj.0.weight")) return config;
  const own = { expansion_by_head: true };
  const { text_config } = config;
  return isObject(text_config) ? { ...config, text_config: { ...text_config, ...own } } : { ...config, ...own };
}

/** A tensor's name as a manifest has it. */
export function renamed({ checkpoint, tower }: ModelSpec, stored: string): string {
  // MLX calls every model's tower this.
  if (tower?.blocksModule.startsWith("visual.") && stored.startsWith("vision_tower.")) {
    return stored.replace("vision_tower.", "visual.");
  }
  const name = RENAMINGS.reduce((changed, [pattern, to]) => changed.replace(pattern, to), stored);
  // MLX calls every model's decoder this.
  const isDecoder = stored.startsWith("language_model.") && /^(layers|embed_tokens|norm)\./.test(name);
  return isDecoder && checkpoint.blocksModule.startsWith("text_model.") ? `text_model.${name}` : name;
}

/** MLX keeps a convolution as [out, height, width, in], with any frames before the height. */
function withChannelOrder({ tower }: ModelSpec, name: string, location: TensorLocation): TensorLocation {
  const [outputs, ...kernel] = location.shape;
  const [height, width, channels] = kernel.slice(-3);
  const isLast = tower && name === `${tower.input.module}.weight` && height === width && channels < width;
  return isLast ? { ...location, shape: [outputs, channels, ...kernel.slice(0, -1)], channelsLast: true } : location;
}

/** The manifest's entries for one tensor of a checkpoint. */
export function entriesFor(spec: ModelSpec, stored: string, location: TensorLocation, scheme?: Scheme): Entry[] {
  const name = renamed(spec, stored);
  const unstacked = unstack(spec, name, location, scheme) ?? unstackHeads(spec, name, location);
  return unstacked ?? [[name, withChannelOrder(spec, name, location)]];
}

/** MLX adds Qwen3.5's 1 to the gains of its norms. Only the shape that it gives a convolution tells. */
export function markAddedGains(spec: ModelSpec, tensors: Record<string, TensorLocation>): void {
  const convolution = Object.entries(tensors).find(
    ([name]) => name.endsWith(".conv1d.weight") && name.startsWith("layers."),
  );
  if (convolution?.[1].shape.at(-1) !== 1) return;
  for (const { offset, sources } of allWeightsOf(spec)) {
    const [{ tensor }] = sources;
    if (offset && tensors[tensor]) tensors[tensor] = { ...tensors[tensor], added: offset };
  }
}
