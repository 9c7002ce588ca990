import type { Portion } from "../portion.js";
import type { Linear, WeightList } from "../weight-list.js";

export type Activation = "silu" | "gelu" | "gelu_tanh" | "quick_gelu" | "relu" | "tanh";

/** One MLP for every token. */
export interface Dense {
  readonly kind: "dense";
  readonly intermediate: number;
  /** Set in a slice: which of the MLP's columns it has. */
  readonly portion?: Portion;
  readonly activation: Activation;
  readonly gated: boolean;
  /** Gate and up, or one module. */
  readonly upModules: readonly string[];
  readonly downModule: string;
  readonly bias: boolean;
}

export interface DenseWeights {
  readonly kind: "dense";
  readonly spec: Dense;
  readonly up: Linear;
  readonly down: Linear;
}

export function declareDense(list: WeightList, spec: Dense, hidden: number): DenseWeights {
  const { kind, intermediate, gated, bias: biased, portion } = spec;
  const rows = gated ? [intermediate, intermediate] : [intermediate];
  return {
    kind,
    spec,
    up: list.linear("up", { modules: spec.upModules, rows, columns: hidden, biased, rowsPortion: portion }),
    down: list.linear("down", {
      modules: [spec.downModule],
      rows: [hidden],
      columns: intermediate,
      biased,
      columnsPortion: portion,
    }),
  };
}

/** Floats in one token's intermediate tensors. */
export function denseScratch({ intermediate }: Dense): number {
  return 6 * intermediate;
}
