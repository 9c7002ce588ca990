import type { Attention } from "../../model/parts/attention.js";
import type { Mixer } from "../../model/parts/block.js";
import type { DeltaNet } from "../../model/parts/delta-net.js";
import type { LatentAttention } from "../../model/parts/latent-attention.js";
import { type Changes, type Layout, linear, norm, type Role, single, unused } from "./roles.js";

function projectionRoles({ qkvModules, borrows, headDim }: Attention, layout: Layout, changes: Changes): Role[] {
  const [query, key, value] = qkvModules;
  if (!key && !borrows) return linear("attn_qkv", query, changes);
  const rotated = { ...changes, interleaved: layout.interleavesHeads ? headDim : undefined };
  return [
    ...linear("attn_q", query, rotated),
    ...linear("attn_k", key, rotated),
    ...linear("attn_v", value, changes),
    ...(borrows ? unused("attn_k", "attn_v", "attn_k_norm") : []),
  ];
}

function attentionRoles(spec: Attention, layout: Layout, changes: Changes): Role[] {
  return [
    ...projectionRoles(spec, layout, changes),
    ...norm("attn_q_norm", spec.qNorm),
    ...norm("attn_k_norm", spec.kNorm),
    ...single("attn_sinks.weight", spec.sinksTensor),
    ...linear("attn_output", spec.outModule, changes),
  ];
}

/** The converter splits the expansion into each head's key, which it transposes, and each head's value. */
function expansionRoles({ expansionModules, heads }: LatentAttention): Role[] {
  if (expansionModules.length === 1) return linear("attn_kv_b", expansionModules[0]);
  const everyOther = (first: number): string[] =>
    expansionModules.filter((_, index) => index % 2 === first).map((module) => `${module}.weight`);
  return [
    { name: "attn_k_b.weight", tensors: everyOther(0), stack: heads, changes: { flipped: true } },
    { name: "attn_v_b.weight", tensors: everyOther(1), stack: heads },
  ];
}

function latentRoles(spec: LatentAttention): Role[] {
  const { queryLatent } = spec;
  return [
    ...linear("attn_q_a", queryLatent?.module),
    ...norm("attn_q_a_norm", queryLatent?.norm),
    ...linear(queryLatent ? "attn_q_b" : "attn_q", spec.queryModule),
    ...linear("attn_kv_a_mqa", spec.latentModule),
    ...norm("attn_kv_a_norm", spec.latentNorm),
    ...expansionRoles(spec),
    ...linear("attn_output", spec.outModule),
  ];
}

function deltaNetRoles({ modules, tensors, norm: headNorm }: DeltaNet): Role[] {
  return [
    ...linear("attn_qkv", modules.qkv),
    ...linear("attn_gate", modules.gate),
    ...linear("ssm_beta", modules.beta),
    ...linear("ssm_alpha", modules.decay),
    ...single("ssm_conv1d.weight", `${modules.convolution}.weight`),
    ...single("ssm_a", tensors.logRate, { negatedExp: true }),
    ...single("ssm_dt.bias", tensors.decayBias),
    ...norm("ssm_norm", headNorm),
    ...linear("ssm_out", modules.out),
  ];
}

export function mixerRoles(mixer: Mixer, layout: Layout, changes: Changes): Role[] {
  if (mixer.kind === "delta") return deltaNetRoles(mixer);
  return mixer.kind === "latent" ? latentRoles(mixer) : attentionRoles(mixer, layout, changes);
}
