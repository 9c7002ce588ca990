import type { WeightList } from "../weight-list.js";

/** From token ids to the first hidden states. */
export interface Input {
  readonly tokensModule: string;
  /** Set when positions are learned. */
  readonly positionsModule?: string;
  /** Multiplies token embeddings, but not a tied head. */
  readonly scale?: number;
}

export function declareInput(
  list: WeightList,
  { tokensModule, positionsModule }: Input,
  { hidden, vocabulary, maxPositions }: Readonly<Record<"hidden" | "vocabulary" | "maxPositions", number>>,
): void {
  list.add("tokens", "table", [{ tensor: `${tokensModule}.weight`, rows: vocabulary }], hidden);
  if (!positionsModule) return;
  list.add("positions", "table", [{ tensor: `${positionsModule}.weight`, rows: maxPositions }], hidden);
}
