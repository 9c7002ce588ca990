import type { WeightList } from "../weight-list.js";
import { LAYER_INPUTS } from "./layer-input.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

interface LearnedRows {
  readonly module: string;
  readonly count: number;
}

/** From token ids to the first hidden states. */
export interface Input {
  readonly tokensModule: string;
  /** Set when positions are learned. With `paddingId`, that token has that position, and the others count on from it. */
  readonly positions?: LearnedRows & { readonly paddingId?: number };
  /** Set when a token's type, such as which text of a pair it is from, adds a row too. */
  readonly types?: LearnedRows;
  /** Multiplies token embeddings, but not a tied head. */
  readonly scale?: number;
  /** Applied to the sum. */
  readonly norm?: Norm;
  /** Set when a token has a vector for each layer too. `width` is that of them all. */
  readonly layerInputs?: { readonly module: string; readonly width: number; readonly scale: number };
}

/** The tables are looked up by their names, outside the graph. */
export interface InputWeights {
  readonly norm?: NormWeights;
}

export function declareInput(
  list: WeightList,
  { tokensModule, positions, types, norm, layerInputs }: Input,
  { hidden, vocabulary }: Readonly<Record<"hidden" | "vocabulary", number>>,
): InputWeights {
  const tables = { tokens: { module: tokensModule, count: vocabulary }, positions, types };
  for (const [name, table] of Object.entries(tables)) {
    if (table) list.add(name, "table", [{ tensor: `${table.module}.weight`, rows: table.count }], hidden);
  }
  if (layerInputs) {
    list.add(LAYER_INPUTS, "table", [{ tensor: `${layerInputs.module}.weight`, rows: vocabulary }], layerInputs.width);
  }
  return { norm: norm && declareNorm(list, "norm", norm, hidden) };
}
