import type { HeadShape } from "./parts/attention.js";
import type { Block } from "./parts/block.js";
import type { LmHead } from "./parts/head.js";
import type { Input } from "./parts/input.js";

/**
 * A model's architecture, normalised from its config.json. Nothing downstream knows a family's name. Its parts name
 * modules as the checkpoint does, without a leading `model.`, `language_model.` or `transformer.`.
 */
export interface ModelSpec {
  readonly input: Input;
  readonly blocks: readonly Block[];
  readonly output: LmHead;
  /** The number of blocks. */
  readonly layers: number;
  readonly hidden: number;
  readonly vocabulary: number;
  readonly maxPositions: number;
  readonly checkpoint: CheckpointStyle;
}

export interface CheckpointStyle {
  /** A block's modules follow this and the block's number. */
  readonly blocksModule: string;
  /** Whether a block's projections are stored [in, out]. */
  readonly transposed: boolean;
  /** Tensors that some checkpoints carry and no pass over text needs. */
  readonly ignored?: RegExp;
}

/** The backends lay out every block's KV pool alike, so `specOf` lets no block's heads differ from the first's. */
export function headShapeOf({ blocks }: ModelSpec): HeadShape {
  return blocks[0].mixer;
}

export function hasTiedHead({ input, output }: ModelSpec): boolean {
  return output.module === input.tokensModule;
}
