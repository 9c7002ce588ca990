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
  /** A layer norm subtracts the mean and has a bias. `gainOffset` is added to every gain in the checkpoint. */
  readonly norm: { readonly kind: "rms" | "layer"; readonly epsilon: number; readonly gainOffset?: number };
  /** Whether each head of Q and K is normalised before rope. */
  readonly qkNorm: boolean;
  readonly activation: Activation;
  readonly gated: boolean;
  /** Absent when positions are learned. */
  readonly rope?: Rope;
  readonly window?: Window;
  readonly experts?: Experts;
  /** Multiplies token embeddings, but not a tied head. */
  readonly embeddingScale?: number;
  /** Multiplies attention scores. Default: 1/√headDim. */
  readonly attentionScale?: number;
  readonly bias: { readonly qkv: boolean; readonly out: boolean; readonly mlp: boolean };
  readonly tiedHead: boolean;
  readonly names: CheckpointNames;
}

export type Activation = "silu" | "gelu_tanh";

export interface Rope {
  /** Radians per position for each pair of dimensions, with any scaling applied. A head may have more pairs. */
  readonly frequencies: readonly number[];
  /** Multiplies the sines and cosines. */
  readonly amplitude: number;
  /** The context that the scaling stretches the model to, where it says. */
  readonly positions?: number;
  /** LongRoPE's frequencies for a context longer than the original one. */
  readonly long?: { readonly abovePositions: number; readonly frequencies: readonly number[] };
}

/** Layers in which a token attends only to the latest `tokens`, itself included. */
export interface Window {
  readonly layers: readonly number[];
  readonly tokens: number;
  /** Where it is not the model's. */
  readonly rope?: Rope;
}

/** Layers whose MLP is `count` gated SiLU MLPs, of which a router picks `active` for each token. */
export interface Experts {
  readonly layers: readonly number[];
  readonly count: number;
  readonly active: number;
  readonly intermediate: number;
  /** Whether the picked experts' weights are scaled to sum to 1. */
  readonly normalised: boolean;
  /** Within a layer. `experts` is followed by an expert's number and one of the last three. */
  readonly names: Readonly<Record<"router" | "experts" | "gate" | "up" | "down", string>>;
}

export function expertsIn({ experts }: ModelSpec, layer: number): Experts | undefined {
  return experts?.layers.includes(layer) ? experts : undefined;
}

/** Module names in the checkpoint, without a leading `model.`, `language_model.` or `transformer.`. */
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
  /** Norms on each branch's output, before it joins the residual, for a model that has them. */
  readonly branchNorms?: { readonly attention: string; readonly mlp: string };
  readonly finalNorm: string;
  /** Whether a layer's matrices are stored [in, out]. */
  readonly transposed: boolean;
  /** Tensors that some checkpoints carry and no pass over text needs. */
  readonly ignored?: RegExp;
}
