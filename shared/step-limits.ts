// What one step may hold. The scheduler keeps within these, nodes refuse more, and scratch memory follows from them.

export const MAX_STEP_TOKENS = 256;
/** Rows whose logits are computed: each takes a vocabulary's worth of floats. */
export const MAX_LOGIT_ROWS = 64;
export const MAX_TOP_LOGPROBS = 20;
/** New tokens × context for one sequence in one step: attention scores take this many floats per head. */
const MAX_ATTENTION_CELLS = 2 ** 19;
/** Context that a CPU node gathers from the pool for one run, unless a single sequence has more. */
export const MAX_GATHERED_TOKENS = 8192;
/** The pool space that a node in a ring keeps for direct calls. */
export const DIRECT_CALL_TOKENS = 1024;

/** The most new tokens that a sequence at `position` may bring to one step. */
export function maxChunkTokens(position: number): number {
  return Math.max(1, Math.min(MAX_STEP_TOKENS, Math.floor(MAX_ATTENTION_CELLS / (position + MAX_STEP_TOKENS))));
}

export function maxAttentionCells(contextTokens: number): number {
  return Math.min(MAX_ATTENTION_CELLS, MAX_STEP_TOKENS * contextTokens);
}
