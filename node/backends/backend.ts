import type { Device } from "../../shared/devices.js";
import type { LayerRange } from "../../shared/model/layers.js";
import type { LayerCache } from "../weights/layer-cache.js";

/** Everything that decides how a range of layers is loaded. */
export interface RunnerSettings {
  readonly cache: LayerCache;
  readonly layers: LayerRange;
  readonly contextTokens: number;
  readonly sampledVocabulary: number;
  /** The whole pool, the zero page included. */
  readonly pages: number;
  readonly pageTokens: number;
  readonly device: Device;
  readonly threads: number;
}

/** One sequence's share of a step. */
export interface Chunk {
  readonly position: number;
  readonly tokens: number;
  readonly pages: readonly number[];
  /** [tokens, hidden]. */
  readonly hidden: Float32Array;
  /** How many of its last rows need logits. */
  readonly logitRows: number;
  /** Set when only this many of each row's best logits matter; the rest may then be given as -Infinity. */
  readonly candidates?: number;
}

/** Runs the graph of a range of layers on one device and keeps its KV pool. */
export interface Backend {
  /**
   * For each chunk: hidden states, or logits after the last layer. Undefined for a chunk whose numbers were not
   * finite; nothing of it stays in the pool.
   */
  forward(chunks: readonly Chunk[]): Promise<(Float32Array | undefined)[]>;
  close(): Promise<void>;
}
