import type { Block } from "../../model/parts/block.js";
import type { ModelSpec } from "../../model/spec.js";
import { feedForwardRoles } from "./feed-forward-roles.js";
import { mixerRoles } from "./mixer-roles.js";
import { type Changes, type Has, type Layout, linear, norm, type Role, single, within } from "./roles.js";

function blockRoles(
  { mixer, feedForward, layerInput, norms }: Block,
  layout: Layout,
  has: Has,
  changes: Changes,
): Role[] {
  return [
    ...norm("attn_norm", norms.mixer.before),
    ...mixerRoles(mixer, layout, changes),
    ...norm("post_attention_norm", norms.mixer.after),
    ...norm("attn_output_norm", norms.mixer.summed),
    ...norm(layout.feedForwardNorm ?? "ffn_norm", norms.feedForward.before),
    ...feedForwardRoles(feedForward, has, changes),
    ...norm("post_ffw_norm", norms.feedForward.after),
    ...norm("layer_output_norm", norms.feedForward.summed),
    ...linear("inp_gate", layerInput?.gateModule),
    ...linear("proj", layerInput?.outModule),
    ...norm("post_norm", norms.layerInput?.after),
    ...single("layer_output_scale.weight", (norms.layerInput ?? norms.feedForward).streamFactorTensor),
  ];
}

function inputRoles({ input, blocks }: ModelSpec): Role[] {
  const mixing = blocks[0].layerInput?.mixing;
  return [
    ...linear("token_embd", input.tokensModule),
    ...linear("position_embd", input.positions?.module),
    ...linear("token_types", input.types?.module),
    ...norm("token_embd_norm", input.norm),
    ...linear("per_layer_token_embd", input.layerInputs?.module),
    ...linear("per_layer_model_proj", mixing?.module),
    ...norm("per_layer_proj_norm", mixing?.norm),
  ];
}

function outputRoles({ output }: ModelSpec, has: Has): Role[] {
  const head = output.kind === "logits" ? output.module : "lm_head";
  const projections = output.kind === "readout" ? output.projections : [];
  return [
    ...norm("output_norm", output.norm),
    ...(has("output.weight") ? linear("output", head) : []),
    ...projections.flatMap(({ module }, index) => linear(["cls", "cls.output"][index], module)),
  ];
}

/** A block at a time, since a header may call for millions of experts that its file does not have. */
export function* modelRoles(spec: ModelSpec, layout: Layout, has: Has): Generator<Role> {
  const { blocksModule, transposed } = spec.checkpoint;
  yield* inputRoles(spec);
  for (const [layer, block] of spec.blocks.entries()) {
    const from = `blk.${layer}.`;
    const roles = blockRoles(block, layout, (name) => has(from + name), { flipped: transposed || undefined });
    yield* within(from, `${blocksModule}.${layer}.`, roles);
  }
  yield* outputRoles(spec, has);
}
