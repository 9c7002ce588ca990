/** What one step may hold. The scheduler keeps within these, nodes refuse more, and scratch memory follows from them. */
export interface StepLimits {
  readonly stepTokens: number;
  /** Rows whose logits are computed: each takes a vocabulary's worth of floats. */
  readonly logitRows: number;
  /** New tokens × context for one sequence: attention scores take this many floats per head. */
  readonly attentionCells: number;
}

export const MAX_TOP_LOGPROBS = 20;
/** Context that a CPU node gathers from the pool for one run, unless a single sequence has more. */
export const MAX_GATHERED_TOKENS = 8192;
/** The pool space that a node in a ring keeps for direct calls. */
export const DIRECT_CALL_TOKENS = 1024;

/** The tightest limits of one or more devices, since a step passes through all the devices of its ring. */
export function stepLimitsOf(devices: readonly { readonly stepLimits: StepLimits }[]): StepLimits {
  const least = (limit: keyof StepLimits): number => Math.min(...devices.map(({ stepLimits }) => stepLimits[limit]));
  return { stepTokens: least("stepTokens"), logitRows: least("logitRows"), attentionCells: least("attentionCells") };
}

/** The most new tokens that a sequence at `position` may bring to one step. */
export function maxChunkTokens({ stepTokens, attentionCells }: StepLimits, position: number): number {
  return Math.max(1, Math.min(stepTokens, Math.floor(attentionCells / (position + stepTokens))));
}
