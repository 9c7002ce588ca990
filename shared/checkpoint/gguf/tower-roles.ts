import { invalid } from "../../errors.js";
import type { Tower } from "../../model/parts/tower.js";
import type { Header } from "./model.js";
import { linear, norm, type Role, single, within } from "./roles.js";

/** Earlier converters gave the two matrices of a tower's MLP each other's names. */
function mlpRolesOf({ hidden }: Tower, tensors: Header["tensors"]): string[] {
  const swapped = (tensors.get("v.blk.0.ffn_down.weight")?.shape[0] ?? hidden) !== hidden;
  return swapped ? ["ffn_down", "ffn_up"] : ["ffn_up", "ffn_down"];
}

/** The converter cuts a convolution over two frames into one for each. */
function secondFrameOf(tensors: Header["tensors"]): number {
  const [first, second] = ["v.patch_embd.weight", "v.patch_embd.weight.1"].map((name) => tensors.get(name));
  if (!second || second.dtype !== first?.dtype || second.shape.length !== 4 || `${second.shape}` !== `${first.shape}`) {
    throw invalid('it has no tensor "v.patch_embd.weight.1" like "v.patch_embd.weight"');
  }
  return second.offset;
}

/** `projections` are the roles of the matrices after the tower. */
export function towerRoles(tower: Tower, tensors: Header["tensors"], projections: readonly string[]): Role[] {
  const { input, output } = tower;
  const qkv = tower.blocks[0].mixer.qkvModules.length === 1 ? ["attn_qkv"] : ["attn_q", "attn_k", "attn_v"];
  const linears = [...qkv, "attn_out", ...mlpRolesOf(tower, tensors)];
  const blocks = tower.blocks.flatMap(({ mixer, feedForward, norms }, index) => {
    const modules = [...mixer.qkvModules, mixer.outModule, ...feedForward.upModules, feedForward.downModule];
    return within(`v.blk.${index}.`, `${tower.blocksModule}.${index}.`, [
      ...modules.flatMap((module, at) => linear(linears[at], module)),
      ...norm("ln1", norms.mixer.before),
      ...norm("ln2", norms.feedForward.before),
    ]);
  });
  return [
    ...linear("v.patch_embd", input.module, input.frames ? { secondFrame: secondFrameOf(tensors) } : {}),
    ...linear("v.position_embd", input.positionsModule),
    ...single("v.class_embd", input.classTensor),
    ...norm("v.pre_ln", input.norm),
    ...blocks,
    ...norm("v.post_ln", output.norm),
    ...norm("mm.soft_emb_norm", output.gatheredNorm),
    ...output.projections.flatMap(({ module, tensors: named }, index) =>
      named?.weight ? single(`${projections[index]}.weight`, named.weight) : linear(projections[index], module),
    ),
  ];
}
