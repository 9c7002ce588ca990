// One member's slice of a model, for tensor parallelism. A slice is a narrower model: it has some of each layer's heads
// and MLP columns, and some of the vocabulary. Its layout, footprint and graph follow from its spec, as any model's do.
import { greatestCommonDivisor } from "../greatest-common-divisor.js";
import type { Model } from "./manifest.js";
import { attentionsIn, type Block, type FeedForward, type Mixer } from "./parts/block.js";
import type { Dense } from "./parts/dense.js";
import { type Portion, sizeOf } from "./portion.js";
import type { ModelSpec } from "./spec.js";

/** Kernels are quickest with the widest blocks, and a quantised checkpoint's own blocks must not be cut. */
const ALIGNMENTS = [128, 64, 32, 1];
/** To be aligned, a cut may move by this share of a part's width. A model counts as having at least 16 parts. */
const MOST_SHIFT = 1 / 4;

/** The most members that a group may have. A part is one KV head, or more in a layer that has more than others. */
export function partsOf({ blocks }: ModelSpec): number {
  return attentionsIn(blocks).reduce((parts, { kvHeads }) => greatestCommonDivisor(parts, kvHeads), 0);
}

function unsliceablePartOf({ mixer, feedForward, layerInput }: Block): string | undefined {
  if (mixer.kind !== "attention") return mixer.kind === "delta" ? "recurrent layers" : "latent attention";
  if (layerInput || mixer.lends || mixer.borrows) return "inputs that pass from layer to layer";
  if (feedForward.kind === "paired") return "experts beside a dense MLP";
  return mixer.normsSpanHeads ? "norms that span all heads" : undefined;
}

/** Undefined for a model whose layers a group can split. */
export function whyUnsliceable(spec: ModelSpec): string | undefined {
  if (spec.purpose || spec.output.kind !== "logits") return "it does not generate text";
  const part = spec.blocks.map(unsliceablePartOf).find(Boolean);
  if (part) return `it has ${part}, which a group cannot split`;
  return partsOf(spec) < 2 ? "it has layers with a single KV head" : undefined;
}

/** The slice's share of `width` columns. Neighbouring slices meet exactly. */
export function columnsOf({ start, end, of }: Portion, width: number): Portion {
  function cutAt(part: number): number {
    const exact = (width * part) / of;
    const near = ALIGNMENTS.map((unit) => unit * Math.round(exact / unit));
    const isNear = (cut: number): boolean => Math.abs(cut - exact) <= (MOST_SHIFT * width) / Math.max(16, of);
    return part === of ? width : (near.find(isNear) ?? Math.round(exact));
  }
  return { start: cutAt(start), end: cutAt(end), of: width };
}

function sliceMixer(mixer: Mixer, slice: Portion): Mixer {
  if (mixer.kind !== "attention") return mixer;
  const own = (count: number): number => (count / slice.of) * sizeOf(slice);
  return { ...mixer, heads: own(mixer.heads), kvHeads: own(mixer.kvHeads), portion: slice };
}

function sliceColumns<Mlp extends Pick<Dense, "intermediate" | "portion">>(mlp: Mlp, slice: Portion): Mlp {
  const portion = columnsOf(slice, mlp.intermediate);
  return { ...mlp, intermediate: sizeOf(portion), portion };
}

/** Each member has some columns of every expert. With whole experts, a token's few would seldom fall evenly. */
function sliceFeedForward(spec: FeedForward, slice: Portion): FeedForward {
  if (spec.kind === "paired") return spec;
  if (spec.kind === "dense") return sliceColumns(spec, slice);
  return { ...sliceColumns(spec, slice), shared: spec.shared && sliceColumns(spec.shared, slice) };
}

/** `slice` counts in `partsOf` the model, which must not be unsliceable. */
export function sliceModel({ manifest, spec }: Model, slice: Portion): Model {
  const { blocks, output, vocabulary } = spec;
  return {
    manifest,
    spec: {
      ...spec,
      slice,
      blocks: blocks.map((block) => ({
        ...block,
        mixer: sliceMixer(block.mixer, slice),
        feedForward: sliceFeedForward(block.feedForward, slice),
      })),
      output: output.kind === "logits" ? { ...output, portion: columnsOf(slice, vocabulary) } : output,
    },
  };
}
