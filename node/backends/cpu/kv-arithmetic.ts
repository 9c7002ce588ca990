// The part of the CPU's attention that depends on the KV pool's type. See float-kv.ts and integer-kv.ts.
import type { Value } from "../../model/graph.js";
import type { AttentionSettings } from "../attention-settings.js";
import type { Plane } from "./kv-pool.js";

/** A step's Q, K and V after rope, each [tokens × heads, headDim]. */
export type Rows = readonly [q: Value, k: Value, v: Value];

/** Takes the last axis of scores, [lanes, 1, group × tokens, slots], to weights, [lanes, group, tokens, slots]. */
export type MaskedSoftmax = (scores: Value) => Value;

export interface KvArithmetic {
  readonly planes: readonly Plane[];
  /** The size of a key's or a value's element while a tile works on it. */
  readonly valueBytes: number;
  readonly roundsKeys: boolean;
  /** The queries as `attend` takes them, and the new rows of each plane. */
  encode(rows: Rows): { queries: Value[]; fresh: Value[] };
  /**
   * For one tile. Each of `queries` is [lanes, 1, group × tokens, width], and each plane of `context` is [lanes, 1,
   * slots, width]. Gives a row for each query.
   */
  attend(
    queries: readonly Value[],
    context: readonly Value[],
    softmax: MaskedSoftmax,
    settings: AttentionSettings,
  ): Value;
  /** Undoes what `encode` did to the values. */
  decode(rows: Value): Value;
}
