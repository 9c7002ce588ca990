// What is learned from, and how much of it fits one message between nodes.
import { invalid } from "../errors.js";
import { MIB } from "../format.js";
import type { ModelSpec } from "../model/spec.js";
import { MAX_MESSAGE_BYTES } from "../wire/channel.js";
import { checkTokenIds } from "../wire/tensor.js";

/** The target of a token after which nothing is learned, as in PyTorch. */
export const IGNORED = -100;
export const MAX_BATCH_EXAMPLES = 128;
export const MAX_EXAMPLE_TOKENS = 8192;

export interface Example {
  readonly tokens: readonly number[];
  /** What should follow each token. */
  readonly targets: readonly number[];
}

/** An example's hidden states cross a link whole. */
export function longestExample({ hidden }: ModelSpec, contextTokens: number): number {
  return Math.min(MAX_EXAMPLE_TOKENS, contextTokens, Math.floor((MAX_MESSAGE_BYTES - MIB) / (4 * hidden)));
}

export function learnedIn({ targets }: Pick<Example, "targets">): number {
  return targets.filter((target) => target !== IGNORED).length;
}

export function checkExample({ tokens, targets }: Example, vocabulary: number, mostTokens: number): void {
  if (tokens.length !== targets.length)
    throw invalid(`an example has ${tokens.length} tokens, but ${targets.length} targets`);
  if (tokens.length > mostTokens) throw invalid(`an example has ${tokens.length} tokens, and may have ${mostTokens}`);
  checkTokenIds(tokens, vocabulary, "example");
  checkTokenIds(
    targets.filter((target) => target !== IGNORED),
    vocabulary,
    "target",
  );
}
