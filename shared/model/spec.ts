import { sum } from "../sum.js";
import type { HeadShape } from "./parts/attention.js";
import { attentionsIn, type Block } from "./parts/block.js";
import type { LmHead } from "./parts/head.js";
import type { Input } from "./parts/input.js";
import { type Readout, readoutWidth } from "./parts/readout.js";
import type { Tower } from "./parts/tower.js";
import type { Portion } from "./portion.js";
import type { Purpose } from "./purpose.js";

/**
 * A model's architecture, normalised from its config.json. Nothing downstream knows a family's name. Its parts name
 * modules as the checkpoint does, without the wrappers that checkpoint/tensor-names.ts removes.
 */
export interface ModelSpec {
  readonly input: Input;
  readonly blocks: readonly Block[];
  readonly output: LmHead | Readout;
  /** What the readout's numbers mean. Absent: the model generates text. */
  readonly purpose?: Purpose;
  /** Set on an encoder, which reads each input whole in one pass and keeps no KV. */
  readonly encoder?: { readonly causal: boolean };
  /** Set on a model that takes pictures. */
  readonly tower?: Tower;
  /** What passes from layer to layer beside a token's hidden states, in order: each part's name and width. */
  readonly carried?: Readonly<Record<string, number>>;
  /** Set on one member's slice of a model. Its blocks and its head are then only that member's. */
  readonly slice?: Portion;
  /** The number of blocks. */
  readonly layers: number;
  readonly hidden: number;
  readonly vocabulary: number;
  readonly maxPositions: number;
  readonly checkpoint: CheckpointStyle;
}

export interface GeneratorSpec extends ModelSpec {
  readonly output: LmHead;
}

export interface CheckpointStyle {
  /** A block's modules follow this and the block's number. */
  readonly blocksModule: string;
  /** Whether a block's projections are stored [in, out]. */
  readonly transposed: boolean;
  /** Tensors that some checkpoints carry and the model's task does not need. */
  readonly ignored?: RegExp;
}

/** The heads of the first block that attends. An encoder's or a tower's are all alike. */
export function headShapeOf({ blocks }: Pick<ModelSpec, "blocks">): HeadShape {
  return attentionsIn(blocks)[0];
}

/** The values that one token takes from a node to the next. */
export function streamWidthOf({ hidden, carried = {} }: ModelSpec): number {
  return hidden + sum(Object.values(carried));
}

/** The values in a row of the last layer's output. */
export function outputWidthOf({ output, vocabulary, hidden }: ModelSpec): number {
  return output.kind === "logits" ? vocabulary : readoutWidth(output, hidden);
}

export function hasTiedHead({ input, output }: ModelSpec): boolean {
  const last = output.kind === "logits" ? output : output.projections.at(-1);
  return last?.module === input.tokensModule;
}
