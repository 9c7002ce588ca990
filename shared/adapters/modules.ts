// The modules of a checkpoint that a LoRA adapter may change, and where each lies in Ringlet's fused weights.
import type { FeedForwardWeights, MixerWeights } from "../model/parts/block.js";
import type { ModelSpec } from "../model/spec.js";
import type { Weight } from "../model/weight-list.js";
import { blockWeightsOf } from "../model/weights.js";

export interface AdaptableModule {
  /** As a manifest names it, such as layers.0.self_attn.q_proj. */
  readonly name: string;
  readonly layer: number;
  readonly weight: Weight;
  /** Its rows in that weight. */
  readonly firstRow: number;
  readonly rows: number;
}

function ofMixer(mixer: MixerWeights): Weight[] {
  if (mixer.kind === "attention") return [mixer.qkv.matrix, mixer.out.matrix];
  // Its expansion into keys and values is folded into other products.
  if (mixer.kind === "latent")
    return [mixer.input, mixer.queries?.expansion, mixer.out].flatMap((each) => each?.matrix ?? []);
  // A GGUF file has the heads in another order than the model that an adapter was trained on.
  return mixer.spec.tiledHeads ? [] : [mixer.input.matrix, mixer.gates, mixer.out.matrix];
}

/** One operator runs all of a layer's routed experts, and has no place for an adapter. */
function ofFeedForward(feedForward: FeedForwardWeights): Weight[] {
  if (feedForward.kind === "dense") return [feedForward.up.matrix, feedForward.down.matrix];
  const dense = feedForward.kind === "paired" ? feedForward.dense : feedForward.shared;
  return dense ? ofFeedForward(dense) : [];
}

/** The modules of one weight are neighbours, in the order of their rows. */
export function adaptableModulesOf(spec: ModelSpec, layer: number): AdaptableModule[] {
  const { mixer, feedForward, layerInput } = blockWeightsOf(spec, layer);
  const ofLayerInput = layerInput ? [layerInput.body.gate.matrix, layerInput.body.out.matrix] : [];
  return [...ofMixer(mixer.body), ...ofFeedForward(feedForward.body), ...ofLayerInput].flatMap((weight) => {
    let end = 0;
    return weight.sources.map(({ tensor, rows }) => {
      end += rows;
      return { name: tensor.replace(/\.weight$/, ""), layer, weight, firstRow: end - rows, rows };
    });
  });
}
