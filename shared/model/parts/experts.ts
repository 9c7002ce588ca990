import { leads, type Portion } from "../portion.js";
import type { Linear, Source, Weight, WeightList } from "../weight-list.js";
import { type Dense, type DenseWeights, declareDense, denseScratch } from "./dense.js";

/** Experts are chosen by their sigmoids plus a bias, and weighted by the plain sigmoids. */
export interface SigmoidRouting {
  readonly biasTensor: string;
  /** Only the `keptGroups` whose best two experts sum highest are chosen from. */
  readonly groups: number;
  readonly keptGroups: number;
  /** Multiplies the weights. */
  readonly scale: number;
}

/** `count` gated MLPs, of which a router picks `active` for each token. */
export interface Experts {
  readonly kind: "experts";
  readonly count: number;
  readonly active: number;
  readonly intermediate: number;
  /** Set in a slice: which of each expert's columns it has. */
  readonly portion?: Portion;
  readonly activation: "silu" | "gelu_tanh";
  /** Set when the product is gate × sigmoid(alpha × gate) × (up + 1), with gate and up held to `limit`. */
  readonly clamped?: { readonly alpha: number; readonly limit: number };
  /** Whether the picked experts' weights are scaled to sum to 1. */
  readonly normalised: boolean;
  /** Absent: the weights are the softmax of the router's logits. */
  readonly sigmoid?: SigmoidRouting;
  /** Whether the router and the experts have biases. */
  readonly biased?: boolean;
  /** An MLP that every token passes through too. The sigmoid of `sharedGateModule` multiplies its output. */
  readonly shared?: Dense;
  readonly sharedGateModule?: string;
  /** `experts` is followed by an expert's number and one of the last three. */
  readonly modules: Readonly<Record<"router" | "experts" | "gate" | "up" | "down", string>>;
  /** Set when a tensor that fuses gate and up has their rows in alternation and, as floats, is stored [in, out]. */
  readonly fusedInTurn?: boolean;
}

export interface ExpertsWeights {
  readonly kind: "experts";
  readonly spec: Experts;
  readonly router: Linear;
  readonly choiceBias?: Weight;
  /** Every expert's gate and up. */
  readonly up: Linear;
  readonly down: Linear;
  readonly shared?: DenseWeights;
  readonly sharedGate?: Weight;
}

/** The operator that runs all of a layer's experts gates only with a sigmoid. Any others are run one by one. */
export function runSingly({ activation }: Experts): boolean {
  return activation !== "silu";
}

export function declareExperts(list: WeightList, spec: Experts, hidden: number): ExpertsWeights {
  const { kind, count, active, intermediate, modules, biased = false, sigmoid, shared, sharedGateModule } = spec;

  function stacked(name: string, members: readonly string[], rows: number, columns: number): Linear {
    const [within, withinColumns] = members.length > 1 ? [spec.portion, undefined] : [undefined, spec.portion];
    const sources = (suffix: string): Source[] =>
      Array.from({ length: count }, (_, expert) =>
        members.map((member) => ({ tensor: `${modules.experts}.${expert}.${member}.${suffix}`, rows, within })),
      ).flat();
    const singly = runSingly(spec);
    const interleaved = members.length > 1 && !singly;
    const stack = { experts: count, active, widths: [hidden, intermediate], interleaved, singly };
    return {
      matrix: list.add(name, "matrix", sources("weight"), columns, { stack, withinColumns }),
      bias: biased && leads(withinColumns) ? list.add(`${name}.bias`, "vector", sources("bias"), 1) : undefined,
    };
  }

  // A router is small, and an error in it picks another expert.
  const inFloats = { unquantised: true };
  return {
    kind,
    spec,
    router: list.linear("router", { modules: [modules.router], rows: [count], columns: hidden, biased }, inFloats),
    choiceBias: sigmoid && list.vector("choice_bias", sigmoid.biasTensor, count),
    up: stacked("experts.up", [modules.gate, modules.up], intermediate, hidden),
    down: stacked("experts.down", [modules.down], hidden, intermediate),
    shared: shared && declareDense(list, shared, hidden),
    sharedGate: sharedGateModule ? list.plain("shared_gate", sharedGateModule, 1, hidden, inFloats).matrix : undefined,
  };
}

/** Floats in one token's intermediate tensors. */
export function expertsScratch({ active, intermediate, shared }: Experts, hidden: number): number {
  return active * (2 * hidden + 3 * intermediate) + (shared ? denseScratch(shared) : 0);
}
