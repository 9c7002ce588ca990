import { type Kernels, STEP_LIMITS } from "../../devices.js";
import type { Linear, Weight, WeightList } from "../weight-list.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/** A gated delta network: linear attention after a short causal convolution. It keeps a state in place of KV. */
export interface DeltaNet {
  readonly kind: "delta";
  readonly keyHeads: number;
  readonly valueHeads: number;
  readonly keyDim: number;
  readonly valueDim: number;
  /** Set when value heads take the key heads in rotation. Otherwise consecutive ones share a key head. */
  readonly tiledHeads?: boolean;
  /** The tokens that the convolution spans. */
  readonly taps: number;
  /** Of each head's output. */
  readonly norm: Norm;
  readonly modules: Readonly<Record<"qkv" | "gate" | "beta" | "decay" | "convolution" | "out", string>>;
  readonly tensors: Readonly<Record<"logRate" | "decayBias", string>>;
}

export interface DeltaNetWeights {
  readonly kind: "delta";
  readonly spec: DeltaNet;
  /** Q, K, V and the output's gate. */
  readonly input: Linear;
  /** Each head's beta, then each head's decay. */
  readonly gates: Weight;
  readonly convolution: Weight;
  readonly logRate: Weight;
  readonly decayBias: Weight;
  readonly norm: NormWeights;
  readonly out: Linear;
}

/** Q, K and V, which all pass through the convolution. */
export function channelsOf({ keyHeads, keyDim, valueHeads, valueDim }: DeltaNet): number {
  return 2 * keyHeads * keyDim + valueHeads * valueDim;
}

/** What one sequence keeps in one layer, as float32. */
export function stateShapesOf(spec: DeltaNet): Readonly<Record<"recent" | "memory", readonly number[]>> {
  return { recent: [spec.taps - 1, channelsOf(spec)], memory: [spec.valueHeads, spec.keyDim, spec.valueDim] };
}

export function declareDeltaNet(list: WeightList, spec: DeltaNet, hidden: number): DeltaNetWeights {
  const { kind, valueHeads, valueDim, taps, modules, tensors } = spec;
  const [channels, values] = [channelsOf(spec), valueHeads * valueDim];
  const fromStream = { columns: hidden, biased: false };
  const gates = { modules: [modules.beta, modules.decay], rows: [valueHeads, valueHeads], ...fromStream };
  return {
    kind,
    spec,
    input: list.linear("qkv", { modules: [modules.qkv, modules.gate], rows: [channels, values], ...fromStream }),
    // They are small, and an error in a decay compounds with every token.
    gates: list.linear("gates", gates, { unquantised: true }).matrix,
    convolution: list.vector("convolution", `${modules.convolution}.weight`, channels * taps, { anyShape: true }),
    logRate: list.vector("log_rate", tensors.logRate, valueHeads),
    decayBias: list.vector("decay_bias", tensors.decayBias, valueHeads),
    norm: declareNorm(list, "head_norm", spec.norm, valueDim),
    out: list.plain("out", modules.out, hidden, values),
  };
}

/** Floats in a largest step's intermediate tensors. */
export function deltaNetScratch(spec: DeltaNet, kernels: Kernels): number {
  return STEP_LIMITS[kernels].stepTokens * 6 * channelsOf(spec);
}
