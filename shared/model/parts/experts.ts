import type { Linear, Weight, WeightList } from "../weight-list.js";

/** `count` gated SiLU MLPs, of which a router picks `active` for each token. */
export interface Experts {
  readonly kind: "experts";
  readonly count: number;
  readonly active: number;
  readonly intermediate: number;
  /** Whether the picked experts' weights are scaled to sum to 1. */
  readonly normalised: boolean;
  /** `experts` is followed by an expert's number and one of the last three. */
  readonly modules: Readonly<Record<"router" | "experts" | "gate" | "up" | "down", string>>;
}

export interface ExpertsWeights {
  readonly kind: "experts";
  readonly spec: Experts;
  readonly router: Linear;
  /** Every expert's gate and up. */
  readonly up: Weight;
  readonly down: Weight;
}

export function declareExperts(list: WeightList, spec: Experts, hidden: number): ExpertsWeights {
  const { kind, count, active, intermediate, modules } = spec;

  function stacked(name: string, members: readonly string[], rows: number, columns: number): Weight {
    const sources = Array.from({ length: count }, (_, expert) =>
      members.map((member) => ({ tensor: `${modules.experts}.${expert}.${member}.weight`, rows })),
    );
    const stack = { experts: count, active, widths: [hidden, intermediate], interleaved: members.length > 1 };
    return list.add(name, "matrix", sources.flat(), columns, { stack });
  }

  const router = { modules: [modules.router], rows: [count], columns: hidden, biased: false };
  return {
    kind,
    spec,
    // It is small, and an error in it picks another expert.
    router: list.linear("router", router, { unquantised: true }),
    up: stacked("experts.up", [modules.gate, modules.up], intermediate, hidden),
    down: stacked("experts.down", [modules.down], hidden, intermediate),
  };
}

/** Floats in one token's intermediate tensors. */
export function expertsScratch({ active, intermediate }: Experts, hidden: number): number {
  return active * (2 * hidden + 3 * intermediate);
}
