// How long a context a model is served with.
import { invalid } from "../errors.js";
import { attentionsIn } from "./parts/block.js";
import type { ModelSpec } from "./spec.js";

const LEAST_DEFAULT_CONTEXT_TOKENS = 8192;

/** What the user called two settings: flags, or fields of a file or a request. */
export interface ContextLabels {
  readonly context: string;
  readonly kvTokens: string;
}

/** A longer context would put short prompts on LongRoPE's long frequencies too, so that is left to the user. */
export function longestDefaultContext(spec: ModelSpec): number {
  const ropes = attentionsIn(spec.blocks).map(({ rope }) => rope?.long?.abovePositions ?? Infinity);
  return Math.min(spec.maxPositions, ...ropes);
}

/**
 * The context that was asked for, or else the shortest default, which a ring lengthens if it has the memory. The pool
 * must hold one whole context, or a request could be admitted that can never finish.
 */
export function chooseContext(
  spec: ModelSpec,
  asked: number | undefined,
  kvTokens: number | undefined,
  labels: ContextLabels,
): number {
  if (asked === undefined)
    return Math.min(longestDefaultContext(spec), LEAST_DEFAULT_CONTEXT_TOKENS, kvTokens ?? Infinity);
  if (asked > spec.maxPositions)
    throw invalid(`${labels.context} ${asked} is more than this model's ${spec.maxPositions} tokens`);
  if (kvTokens !== undefined && kvTokens < asked) {
    throw invalid(`${labels.kvTokens} ${kvTokens} cannot hold one ${labels.context} of ${asked} tokens`);
  }
  return asked;
}
