import type { Attention } from "../parts/attention.js";
import type { Block, FeedForward, Mixer } from "../parts/block.js";
import type { Dense } from "../parts/dense.js";
import type { GeneratorSpec } from "../spec.js";

/** How a block differs from the one in the family that it is based on. */
interface BlockChanges {
  readonly attention?: Partial<Attention>;
  readonly dense?: Partial<Dense>;
  /** In place of the attention, and of the dense MLP. */
  readonly mixer?: Mixer;
  readonly feedForward?: FeedForward;
  readonly layerInput?: Block["layerInput"];
  readonly norms?: Block["norms"];
}

export function amendBlocks(
  spec: GeneratorSpec,
  changesTo: (layer: number, block: Block) => BlockChanges,
): GeneratorSpec {
  const blocks = spec.blocks.map((block, layer): Block => {
    const { attention, dense, ...changes } = changesTo(layer, block);
    const { mixer = block.mixer, feedForward = block.feedForward } = changes;
    const { layerInput = block.layerInput, norms = block.norms } = changes;
    return {
      mixer: mixer.kind === "attention" ? { ...mixer, ...attention } : mixer,
      feedForward: feedForward.kind === "dense" ? { ...feedForward, ...dense } : feedForward,
      ...(layerInput && { layerInput }),
      norms,
    };
  });
  return { ...spec, blocks };
}

/** The layers past the last, which some checkpoints have for predicting further tokens. */
export function extraLayersOf({ layers }: GeneratorSpec, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `layers.${layers + index}`);
}

/** Passes over the tensors of these modules. */
export function ignoring(spec: GeneratorSpec, ...modules: string[]): GeneratorSpec {
  if (modules.length === 0) return spec;
  const ignored = new RegExp(`^(${modules.map((module) => module.replaceAll(".", "\\.")).join("|")})\\.`);
  return { ...spec, checkpoint: { ...spec.checkpoint, ignored } };
}
