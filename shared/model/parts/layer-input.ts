import type { Linear, WeightList } from "../weight-list.js";
import type { Activation } from "./dense.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/** The name under which every layer's input is carried. It comes first after the hidden states. */
export const LAYER_INPUTS = "layer_inputs";

/** A third branch, in which the stream gates a vector that the token has for this layer alone. */
export interface LayerInput {
  /** Which of the carried vectors it takes. */
  readonly index: number;
  readonly width: number;
  readonly activation: Activation;
  readonly gateModule: string;
  readonly outModule: string;
  /** Set on the first block, which mixes a projection of the embedding into all `count` vectors. These modules are outside the block. */
  readonly mixing?: { readonly count: number; readonly module: string; readonly norm: Norm };
}

export interface LayerInputWeights {
  readonly spec: LayerInput;
  readonly mixing?: { readonly projection: Linear; readonly norm: NormWeights };
  readonly gate: Linear;
  readonly out: Linear;
}

export function declareLayerInput(list: WeightList, spec: LayerInput, hidden: number): LayerInputWeights {
  const { width, mixing } = spec;
  const ofModel = list.unprefixed();
  return {
    spec,
    mixing: mixing && {
      projection: ofModel.plain("layer_inputs", mixing.module, mixing.count * width, hidden),
      norm: declareNorm(ofModel, "layer_inputs_norm", mixing.norm, width),
    },
    gate: list.plain("layer_input.gate", spec.gateModule, width, hidden),
    out: list.plain("layer_input.out", spec.outModule, hidden, width),
  };
}
