/** A model's architecture, normalised from its config.json. Nothing downstream knows a family's name. */
export interface ModelSpec {
  readonly layers: number;
  readonly hidden: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly intermediate: number;
  readonly vocabulary: number;
  readonly maxPositions: number;
  /** A layer norm subtracts the mean and has a bias. */
  readonly norm: { readonly kind: "rms" | "layer"; readonly epsilon: number };
  /** Whether each head of Q and K is normalised before rope. */
  readonly qkNorm: boolean;
  readonly activation: Activation;
  readonly gated: boolean;
  /** Absent when positions are learned. */
  readonly rope?: Rope;
  readonly bias: { readonly qkv: boolean; readonly out: boolean; readonly mlp: boolean };
  readonly tiedHead: boolean;
  readonly names: CheckpointNames;
}

export type Activation = "silu" | "gelu_tanh";

export interface Rope {
  /** Radians per position for each pair of dimensions, with any scaling applied. */
  readonly frequencies: readonly number[];
}

/** Module names in the checkpoint, without a leading `model.` or `transformer.`. */
export interface CheckpointNames {
  readonly embedding: string;
  readonly positions?: string;
  /** Followed by the layer's number and the names below. */
  readonly layers: string;
  readonly attentionNorm: string;
  /** Q, K and V, or one module that fuses them. */
  readonly qkv: readonly string[];
  readonly out: string;
  readonly mlpNorm: string;
  /** Gate and up, or one module. */
  readonly up: readonly string[];
  readonly down: string;
  readonly finalNorm: string;
  /** Whether a layer's matrices are stored [in, out]. */
  readonly transposed: boolean;
  /** Buffers that some checkpoints carry and no forward pass needs. */
  readonly ignored: RegExp;
}

/** Half-open. */
export interface LayerRange {
  readonly start: number;
  readonly end: number;
}

/** Inclusive, as people and the wire write it. */
export function formatLayers({ start, end }: LayerRange): string {
  return `${start}-${end - 1}`;
}
