import type { FeedForward } from "../../model/parts/block.js";
import type { Dense } from "../../model/parts/dense.js";
import type { Experts } from "../../model/parts/experts.js";
import type { Paired } from "../../model/parts/paired.js";
import { type Changes, type Has, linear, norm, type Role, single } from "./roles.js";

type Matrix = "gate" | "up" | "down";
const MATRICES: readonly Matrix[] = ["gate", "up", "down"];

function denseRoles({ upModules, downModule }: Dense, changes?: Changes, suffix = ""): Role[] {
  const upRoles = upModules.length === 2 ? ["ffn_gate", "ffn_up"] : ["ffn_up"];
  return [
    ...upRoles.flatMap((role, index) => linear(role + suffix, upModules[index], changes)),
    ...linear(`ffn_down${suffix}`, downModule, changes),
  ];
}

function expertMatrixRoles({ count, modules, biased, fusedInTurn }: Experts, has: Has): Role[] {
  const experts = Array.from({ length: count }, (_, expert) => expert);
  const moduleOf = (expert: number, matrix: Matrix): string => `${modules.experts}.${expert}.${modules[matrix]}`;
  // Mixtral's first files have a tensor for each expert.
  if (has("ffn_gate.0.weight")) {
    return experts.flatMap((expert) =>
      MATRICES.flatMap((matrix) => linear(`ffn_${matrix}.${expert}`, moduleOf(expert, matrix))),
    );
  }
  const stacked = (...matrices: Matrix[]): Role[] =>
    (biased ? ["weight", "bias"] : ["weight"]).map((piece) => ({
      name: `ffn_${matrices.join("_")}_exps.${piece}`,
      tensors: experts.flatMap((expert) => matrices.map((matrix) => `${moduleOf(expert, matrix)}.${piece}`)),
      stack: count,
    }));
  // A file does not say whether the rows of a fused tensor alternate.
  const isFused = has("ffn_gate_up_exps.weight") && !fusedInTurn;
  return isFused ? [...stacked("gate", "up"), ...stacked("down")] : MATRICES.flatMap((matrix) => stacked(matrix));
}

function expertsRoles(spec: Experts, has: Has): Role[] {
  return [
    ...linear("ffn_gate_inp", spec.modules.router),
    ...single("exp_probs_b.bias", spec.sigmoid?.biasTensor),
    ...expertMatrixRoles(spec, has),
    ...(spec.shared ? denseRoles(spec.shared, {}, "_shexp") : []),
    ...linear("ffn_gate_inp_shexp", spec.sharedGateModule),
  ];
}

function pairedRoles({ dense, experts, norms, tensors }: Paired, has: Has): Role[] {
  return [
    ...norm("ffn_norm", norms.beforeDense),
    ...denseRoles(dense),
    ...norm("post_ffw_norm_1", norms.afterDense),
    ...norm("pre_ffw_norm_2", norms.beforeExperts),
    ...single("ffn_gate_inp.scale", tensors.routerGain),
    ...expertsRoles(experts, has),
    ...single("ffn_down_exps.scale", tensors.expertScales),
    ...norm("post_ffw_norm_2", norms.afterExperts),
  ];
}

export function feedForwardRoles(spec: FeedForward, has: Has, changes: Changes): Role[] {
  if (spec.kind === "paired") return pairedRoles(spec, has);
  return spec.kind === "experts" ? expertsRoles(spec, has) : denseRoles(spec, changes);
}
