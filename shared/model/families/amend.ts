import type { Attention } from "../parts/attention.js";
import type { Block } from "../parts/block.js";
import type { Dense } from "../parts/dense.js";
import type { Experts } from "../parts/experts.js";
import type { GeneratorSpec } from "../spec.js";

/** How a block differs from the one in the family that it is based on. */
interface BlockChanges {
  readonly attention?: Partial<Attention>;
  readonly dense?: Partial<Dense>;
  /** In place of the dense MLP. */
  readonly experts?: Experts;
  readonly norms?: Block["norms"];
}

export function amendBlocks(spec: GeneratorSpec, changesTo: (layer: number) => BlockChanges): GeneratorSpec {
  const blocks = spec.blocks.map((block, layer): Block => {
    const { attention, dense, experts, norms = block.norms } = changesTo(layer);
    const feedForward = block.feedForward.kind === "dense" ? { ...block.feedForward, ...dense } : block.feedForward;
    return { mixer: { ...block.mixer, ...attention }, feedForward: experts ?? feedForward, norms };
  });
  return { ...spec, blocks };
}
