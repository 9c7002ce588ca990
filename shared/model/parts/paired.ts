import type { Weight, WeightList } from "../weight-list.js";
import { type Dense, type DenseWeights, declareDense } from "./dense.js";
import { declareExperts, type Experts, type ExpertsWeights } from "./experts.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

type NormRole = "beforeDense" | "afterDense" | "beforeExperts" | "afterExperts";

/** A dense MLP beside experts. Each of them, and the router, norms the stream in its own way. */
export interface Paired {
  readonly kind: "paired";
  readonly dense: Dense;
  readonly experts: Experts;
  readonly norms: Readonly<Record<NormRole, Norm>>;
  /** The gain of the router's norm, and a factor for each expert's output. */
  readonly tensors: Readonly<Record<"routerGain" | "expertScales", string>>;
}

export interface PairedWeights {
  readonly kind: "paired";
  readonly dense: DenseWeights;
  readonly experts: ExpertsWeights;
  readonly norms: Readonly<Record<NormRole | "beforeRouter", NormWeights>>;
  readonly expertScales: Weight;
}

export function declarePaired(list: WeightList, spec: Paired, hidden: number): PairedWeights {
  const { kind, norms, tensors } = spec;
  const norm = (role: NormRole): NormWeights => declareNorm(list, role, norms[role], hidden);
  return {
    kind,
    dense: declareDense(list, spec.dense, hidden),
    experts: declareExperts(list, spec.experts, hidden),
    norms: {
      beforeDense: norm("beforeDense"),
      afterDense: norm("afterDense"),
      beforeExperts: norm("beforeExperts"),
      afterExperts: norm("afterExperts"),
      beforeRouter: { spec: norms.beforeExperts, gain: list.vector("beforeRouter", tensors.routerGain, hidden) },
    },
    expertScales: list.vector("expert_scales", tensors.expertScales, spec.experts.count),
  };
}
