import { type Portion, sizeOf } from "../portion.js";
import type { Linear, WeightList } from "../weight-list.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/** From the last hidden states to logits. */
export interface LmHead {
  readonly kind: "logits";
  readonly norm: Norm;
  /** The input's `tokensModule`, when the two are tied. */
  readonly module: string;
  /** Set in a slice: the tokens whose logits it gives. */
  readonly portion?: Portion;
  /** Divides the logits. */
  readonly divisor?: number;
  /** Set when the logits become cap × tanh(logits ÷ cap). */
  readonly cap?: number;
}

export interface HeadWeights {
  readonly spec: LmHead;
  readonly norm: NormWeights;
  readonly projection: Linear;
}

export function declareHead(
  list: WeightList,
  spec: LmHead,
  { hidden, vocabulary }: Readonly<Record<"hidden" | "vocabulary", number>>,
): HeadWeights {
  const { norm, module, portion } = spec;
  const balancedBy = { tensor: `${norm.module}.weight`, offset: norm.gainOffset };
  const shape = {
    modules: [module],
    rows: [portion ? sizeOf(portion) : vocabulary],
    columns: hidden,
    biased: false,
    rowsPortion: portion,
  };
  return {
    spec,
    norm: declareNorm(list, "norm", norm, hidden, { balancedBy }),
    projection: list.linear("lm_head", shape, { balancedBy, sensitiveFrom: 0 }),
  };
}
