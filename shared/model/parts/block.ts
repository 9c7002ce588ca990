import { DEVICES, type Kernels, STEP_LIMITS } from "../../devices.js";
import type { Weight, WeightList } from "../weight-list.js";
import { type Attention, type AttentionWeights, attentionScratch, declareAttention } from "./attention.js";
import { type DeltaNet, type DeltaNetWeights, declareDeltaNet, deltaNetScratch } from "./delta-net.js";
import { type Dense, type DenseWeights, declareDense, denseScratch } from "./dense.js";
import { declareExperts, type Experts, type ExpertsWeights, expertsScratch } from "./experts.js";
import { declareLatentAttention, type LatentAttention, type LatentAttentionWeights } from "./latent-attention.js";
import { declareLayerInput, type LayerInput, type LayerInputWeights } from "./layer-input.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";
import { declarePaired, type Paired, type PairedWeights } from "./paired.js";

export type Mixer = Attention | LatentAttention | DeltaNet;
export type MixerWeights = AttentionWeights | LatentAttentionWeights | DeltaNetWeights;
export type FeedForward = Dense | Experts | Paired;
export type FeedForwardWeights = DenseWeights | ExpertsWeights | PairedWeights;

/** One layer: two or three branches in turn, each of which adds its output to the residual stream. */
export interface Block {
  /** The branch that mixes tokens with each other. */
  readonly mixer: Mixer;
  readonly feedForward: FeedForward;
  readonly layerInput?: LayerInput;
  readonly norms: {
    readonly mixer: BranchNorms;
    readonly feedForward: BranchNorms;
    readonly layerInput?: BranchNorms;
  };
}

/** What towers are made of. */
export interface PlainBlock extends Block {
  readonly mixer: Attention;
  readonly feedForward: Dense;
}

/** The norms on a branch's input, on its output, and on the stream once that has been added. */
export interface BranchNorms {
  readonly before?: Norm;
  readonly after?: Norm;
  readonly summed?: Norm;
  /** Multiplies the branch's output. */
  readonly factor?: number;
  /** One number, which multiplies the stream last. */
  readonly streamFactorTensor?: string;
}

export interface BranchWeights<Body> {
  readonly before?: NormWeights;
  readonly body: Body;
  readonly after?: NormWeights;
  readonly summed?: NormWeights;
  readonly factor?: number;
  readonly streamFactor?: Weight;
}

export interface BlockWeights {
  readonly mixer: BranchWeights<MixerWeights>;
  readonly feedForward: BranchWeights<FeedForwardWeights>;
  readonly layerInput?: BranchWeights<LayerInputWeights>;
}

/** The mixers that keep KV. */
export function attentionsIn(blocks: readonly Block[]): (Attention | LatentAttention)[] {
  return blocks.flatMap(({ mixer }) => (mixer.kind === "delta" ? [] : mixer));
}

export function expertsIn({ feedForward }: Block): Experts | undefined {
  if (feedForward.kind === "dense") return undefined;
  return feedForward.kind === "paired" ? feedForward.experts : feedForward;
}

function declareMixer(list: WeightList, mixer: Mixer, hidden: number): MixerWeights {
  if (mixer.kind === "delta") return declareDeltaNet(list, mixer, hidden);
  return mixer.kind === "latent" ? declareLatentAttention(list, mixer, hidden) : declareAttention(list, mixer, hidden);
}

function declareFeedForward(list: WeightList, spec: FeedForward, hidden: number): FeedForwardWeights {
  if (spec.kind === "paired") return declarePaired(list, spec, hidden);
  return spec.kind === "experts" ? declareExperts(list, spec, hidden) : declareDense(list, spec, hidden);
}

export function declareBlock(list: WeightList, block: Block, hidden: number): BlockWeights {
  const { mixer, feedForward, layerInput, norms } = block;

  function branch<Body>(name: string, own: BranchNorms, declareBody: () => Body): BranchWeights<Body> {
    const { before, after, summed, factor, streamFactorTensor } = own;
    return {
      before: before && declareNorm(list, `${name}_norm`, before, hidden),
      body: declareBody(),
      after: after && declareNorm(list, `${name}_output_norm`, after, hidden),
      summed: summed && declareNorm(list, `${name}_sum_norm`, summed, hidden),
      factor,
      streamFactor: streamFactorTensor ? list.vector(`${name}_sum_factor`, streamFactorTensor, 1) : undefined,
    };
  }

  return {
    mixer: branch("mixer", norms.mixer, () => declareMixer(list, mixer, hidden)),
    feedForward: branch("feed_forward", norms.feedForward, () => declareFeedForward(list, feedForward, hidden)),
    layerInput:
      layerInput && branch("layer_input", norms.layerInput ?? {}, () => declareLayerInput(list, layerInput, hidden)),
  };
}

function feedForwardScratch(spec: FeedForward, hidden: number): number {
  if (spec.kind === "paired") return denseScratch(spec.dense) + expertsScratch(spec.experts, hidden);
  return spec.kind === "experts" ? expertsScratch(spec, hidden) : denseScratch(spec);
}

/** Floats in a largest step's intermediate tensors. */
export function blockScratch(
  { mixer, feedForward }: Block,
  hidden: number,
  kernels: Kernels,
  contextTokens: number,
): number {
  const mixing =
    mixer.kind === "delta" ? deltaNetScratch(mixer, kernels) : attentionScratch(mixer, kernels, contextTokens);
  return STEP_LIMITS[kernels].stepTokens * (8 * hidden + feedForwardScratch(feedForward, hidden)) + mixing;
}

/** The same for an encoder, whose longest input has `longestRows`. Its attention never holds all the scores. */
export function passScratch({ feedForward }: Block, hidden: number, kernels: Kernels, longestRows: number): number {
  const { passRows, logitRows } = STEP_LIMITS[kernels];
  const rows = Math.max(passRows, longestRows);
  // A GPU attends through one layer's worth of float16 pages, of which each input starts a new one.
  const pool = kernels === "gpu" ? (rows + logitRows * DEVICES.cuda.pageTokens) * hidden : 0;
  // An encoder's MLP has no gate.
  return rows * (16 * hidden + (2 * feedForwardScratch(feedForward, hidden)) / 3) + pool;
}
