import type { Device } from "../../shared/devices.js";
import type { Adapter } from "../../shared/generated/ring_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import type { LayerCache } from "../weights/layer-cache.js";

/** Everything that decides how a range of layers is loaded. */
export interface RunnerSettings {
  readonly cache: LayerCache;
  readonly layers: LayerRange;
  /** The layers whose share of the tower it holds. Default: `layers`. */
  readonly towerLayers?: LayerRange;
  /** Each lists only its weights that are in `layers`. */
  readonly adapters?: readonly Adapter[];
  readonly contextTokens: number;
  readonly sampledVocabulary: number;
  /** The whole pool, the zero page included. */
  readonly pages: number;
  /** The same for the pool of windows or states. Default: `pages`. */
  readonly tailPages?: number;
  readonly pageTokens: number;
  readonly device: Device;
  readonly threads: number;
  /** Set when the model drafts for another. */
  readonly isDraft?: boolean;
  /** Makes ONNX Runtime write a profile, when the layers are closed, to a file whose path starts with this. */
  readonly profilePrefix?: string;
}

/** One sequence's share of a step. */
export interface Chunk {
  readonly position: number;
  readonly tokens: number;
  readonly pages: readonly number[];
  /** The table of the layers whose windows have a pool of their own. Default: `pages`. */
  readonly windowPages?: readonly number[];
  /** The slots that a recurrent state is read from and written to. Default: the number of its first page. */
  readonly state?: { readonly from: number; readonly to: number };
  /** A step's `ropePositions`. */
  readonly coordinates?: readonly number[];
  /** The fingerprint of one of the loaded adapters. */
  readonly adapter?: string;
  /** [tokens, hidden]. */
  readonly hidden: Float32Array;
  /** Whether its tokens all see each other, later ones included. */
  readonly mutual?: boolean;
  /** How many of its last rows need logits. */
  readonly logitRows: number;
  /** Set when each row's best logits will usually decide its token. With `alone`, a GPU does not return whole rows. */
  readonly shortlist?: { readonly temperature: number; readonly alone: boolean };
}

/** CUDA's fast TopK takes no more than this. */
export const SHORTLIST_TOKENS = 256;

/** A row's best logits, the best first. */
export interface Shortlist {
  readonly ids: readonly number[];
  readonly logits: Float32Array;
  /** The sum of exp((logit − the best) ÷ temperature) over every token, listed or not. */
  readonly mass: number;
}

export interface ChunkOutput {
  /** Hidden states or, after the last layer, whole rows of logits. Absent when shortlists came alone. */
  readonly values?: Float32Array;
  /** One for each row of logits. The CPU makes none. */
  readonly shortlists?: readonly Shortlist[];
}

/** What a slice needs of the other members of its group, before it can go on. */
export type Exchange =
  /** The first member tells the others to run these chunks too. It has no answer. */
  | { readonly kind: "start"; readonly chunks: readonly Chunk[] }
  /** The answer is the sum of all the members' values. */
  | { readonly kind: "sum"; readonly values: Float32Array }
  /** The first member gets each member's values, in order. The others get no answer. */
  | { readonly kind: "gather"; readonly values: Float32Array };

export type Exchanger = (exchange: Exchange) => Promise<Float32Array[]>;

/** Runs the graph of a range of layers on one device and keeps its KV pool. */
export interface Backend {
  /** Undefined for a chunk whose numbers were not finite; nothing of it stays in the pool. */
  forward(chunks: readonly Chunk[]): Promise<(ChunkOutput | undefined)[]>;
  close(): Promise<void>;
}
