// GGUF names a tensor by its role, and so does a spec. This pairs the two, and notes what the converter changed.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Block } from "../../model/parts/block.js";
import type { Experts } from "../../model/parts/experts.js";
import type { Norm } from "../../model/parts/norm.js";
import type { Tower } from "../../model/parts/tower.js";
import type { ModelSpec } from "../../model/spec.js";
import { encodingOf } from "../encodings/index.js";
import type { TensorLocation } from "../location.js";

/** A trillion weights in experts come to 70,000. */
const MAX_ENTRIES = 2 ** 17;

type Entries = Record<string, TensorLocation>;
type Changes = Pick<TensorLocation, "flipped" | "interleaved">;

/** Takes a file's tensors one by one, and lists them under the manifest's names. */
class Renamer {
  readonly entries: Entries = {};
  private readonly left: Map<string, TensorLocation>;
  private unstacked = 0;

  constructor(tensors: ReadonlyMap<string, TensorLocation>) {
    this.left = new Map(tensors);
  }

  get stray(): string | undefined {
    return [...this.left.keys()][0];
  }

  take(name: string): TensorLocation {
    const location = this.left.get(name);
    if (!location) throw invalid(`it has no tensor ${quote(name)}, which its header calls for`);
    this.left.delete(name);
    return location;
  }

  /** A module's matrix, and its bias if it has one. A matrix of one row is stored as a vector. */
  linear(role: string, module: string, { flipped, interleaved }: Changes = {}): void {
    const weight = this.take(`${role}.weight`);
    const shape = weight.shape.length === 1 ? [1, ...weight.shape] : weight.shape;
    this.entries[`${module}.weight`] = { ...weight, shape: flipped ? shape.toReversed() : shape, flipped, interleaved };
    this.bias(role, module, interleaved);
  }

  /** The converter adds to the gains what the model would. */
  norm(role: string, norm: Norm | undefined, prefix = ""): void {
    if (!norm) return;
    this.entries[`${prefix}${norm.module}.weight`] = { ...this.take(`${role}.weight`), added: norm.gainOffset };
    this.bias(role, prefix + norm.module);
  }

  /** A tensor of [experts, rows, columns], as one for each expert. */
  stack(role: string, count: number, nameOf: (expert: number) => string): void {
    const name = `${role}.weight`;
    const location = this.take(name);
    const [experts, ...shape] = location.shape;
    if (experts !== count) throw invalid(`tensor ${quote(name)} is [${location.shape}], for ${count} experts`);
    this.unstacked += count;
    if (this.unstacked > MAX_ENTRIES) throw invalid(`its experts have more than ${MAX_ENTRIES} matrices`);
    const [{ start, end }] = encodingOf(name, location).spans;
    for (let expert = 0; expert < count; expert++) {
      this.entries[nameOf(expert)] = { ...location, shape, offset: start + (expert * (end - start)) / count };
    }
  }

  private bias(role: string, module: string, interleaved?: number): void {
    if (this.left.has(`${role}.bias`)) this.entries[`${module}.bias`] = { ...this.take(`${role}.bias`), interleaved };
  }
}

function renameExperts(renamer: Renamer, { count, modules }: Experts, from: string, to: string): void {
  renamer.linear(`${from}ffn_gate_inp`, to + modules.router);
  for (const part of ["gate", "up", "down"] as const) {
    renamer.stack(
      `${from}ffn_${part}_exps`,
      count,
      (expert) => `${to}${modules.experts}.${expert}.${modules[part]}.weight`,
    );
  }
}

function renameBlock(
  renamer: Renamer,
  { mixer, feedForward, norms }: Block,
  from: string,
  to: string,
  changes: Changes,
): void {
  if (mixer.kind !== "attention" || feedForward.kind === "paired") throw invalid("its blocks are not supported");
  const linear = (role: string, module: string, interleaved?: number): void =>
    renamer.linear(from + role, to + module, { flipped: changes.flipped, interleaved });
  const normsByRole = {
    attn_norm: norms.mixer.before,
    attn_q_norm: mixer.qNorm,
    attn_k_norm: mixer.kNorm,
    post_attention_norm: norms.mixer.after,
    attn_output_norm: norms.mixer.summed,
    ffn_norm: norms.feedForward.before,
    post_ffw_norm: norms.feedForward.after,
    layer_output_norm: norms.feedForward.summed,
  };
  for (const [role, norm] of Object.entries(normsByRole)) renamer.norm(from + role, norm, to);

  const [query, key, value] = mixer.qkvModules;
  if (key) {
    linear("attn_q", query, changes.interleaved);
    linear("attn_k", key, changes.interleaved);
    linear("attn_v", value);
  } else linear("attn_qkv", query);
  linear("attn_output", mixer.outModule);

  if (feedForward.kind === "experts") renameExperts(renamer, feedForward, from, to);
  else {
    const upRoles = feedForward.upModules.length === 2 ? ["ffn_gate", "ffn_up"] : ["ffn_up"];
    for (const [index, role] of upRoles.entries()) linear(role, feedForward.upModules[index]);
    linear("ffn_down", feedForward.downModule);
  }
}

/** The manifest's entries for a model's own tensors, all of which it must use. */
export function modelEntries(
  spec: ModelSpec,
  tensors: ReadonlyMap<string, TensorLocation>,
  interleavesHeads = false,
): Entries {
  const { input, output, checkpoint } = spec;
  const renamer = new Renamer(tensors);
  renamer.linear("token_embd", input.tokensModule);
  if (input.positions) renamer.linear("position_embd", input.positions.module);
  if (input.types) renamer.linear("token_types", input.types.module);
  renamer.norm("token_embd_norm", input.norm);
  for (const [layer, block] of spec.blocks.entries()) {
    const changes = {
      flipped: checkpoint.transposed || undefined,
      interleaved: interleavesHeads && block.mixer.kind === "attention" ? block.mixer.headDim : undefined,
    };
    renameBlock(renamer, block, `blk.${layer}.`, `${checkpoint.blocksModule}.${layer}.`, changes);
  }
  renamer.norm("output_norm", output.norm);
  if (tensors.has("output.weight")) renamer.linear("output", output.kind === "logits" ? output.module : "lm_head");
  if (output.kind === "readout") {
    for (const [index, { module }] of output.projections.entries())
      renamer.linear(["cls", "cls.output"][index], module);
  }
  if (renamer.stray) throw invalid(`it has a tensor ${quote(renamer.stray)} that this architecture does not use`);
  return renamer.entries;
}

/** Earlier converters gave the two matrices of a tower's MLP each other's names. */
function mlpRolesOf({ hidden }: Tower, tensors: ReadonlyMap<string, TensorLocation>): string[] {
  const swapped = (tensors.get("v.blk.0.ffn_down.weight")?.shape[0] ?? hidden) !== hidden;
  return swapped ? ["ffn_down", "ffn_up"] : ["ffn_up", "ffn_down"];
}

/** `projections` are the roles of the matrices after the tower. A projector may hold more than the tower needs. */
export function towerEntries(
  tower: Tower,
  tensors: ReadonlyMap<string, TensorLocation>,
  projections: readonly string[],
): Entries {
  const { input, output } = tower;
  const renamer = new Renamer(tensors);
  renamer.linear("v.patch_embd", input.module);
  renamer.linear("v.position_embd", input.positionsModule);
  if (input.classTensor) renamer.entries[input.classTensor] = renamer.take("v.class_embd");
  renamer.norm("v.pre_ln", input.norm);
  const roles = ["attn_q", "attn_k", "attn_v", "attn_out", ...mlpRolesOf(tower, tensors)];
  for (const [index, { mixer, feedForward, norms }] of tower.blocks.entries()) {
    const [from, to] = [`v.blk.${index}.`, `${tower.blocksModule}.${index}.`];
    const mlp = feedForward.kind === "dense" ? [...feedForward.upModules, feedForward.downModule] : [];
    for (const [at, module] of [...mixer.qkvModules, mixer.outModule, ...mlp].entries())
      renamer.linear(from + roles[at], to + module);
    renamer.norm(`${from}ln1`, norms.mixer.before, to);
    renamer.norm(`${from}ln2`, norms.feedForward.before, to);
  }
  renamer.norm("v.post_ln", output.norm);
  renamer.norm("mm.soft_emb_norm", output.gatheredNorm);
  for (const [index, { module, tensors: named }] of output.projections.entries()) {
    if (named?.weight) renamer.entries[named.weight] = renamer.take(`${projections[index]}.weight`);
    else renamer.linear(projections[index], module);
  }
  return renamer.entries;
}
