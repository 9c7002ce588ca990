/** What one step may hold. The scheduler keeps within these, nodes refuse more, and scratch memory follows from them. */
export interface StepLimits {
  readonly stepTokens: number;
  /** Rows whose logits are computed: each takes a vocabulary's worth of floats. */
  readonly logitRows: number;
  /** In a step of several encoder passes, the most for their count × the longest one's rows. `logitRows` caps the count. */
  readonly passRows: number;
}

/** The floats that a step of passes may give, which must fit one message. */
export const MAX_PASS_VALUES = 2 ** 23;
export const MAX_TOP_LOGPROBS = 20;
/**
 * The CPU attends in tiles of a few lanes, each some query rows against one KV head's context. Their size is bounded,
 * so a chunk need not shrink as context grows.
 */
export const ATTENTION_TILE = { laneScores: 2 ** 19, leastRows: 64, mostRows: 512, leastLanes: 2, tileBytes: 2 ** 23 };
/** The pool space that a node in a ring keeps for direct calls. */
export const DIRECT_CALL_TOKENS = 1024;

/** The tightest limits of one or more devices, since a step passes through all the devices of its ring. */
export function stepLimitsOf(devices: readonly { readonly stepLimits: StepLimits }[]): StepLimits {
  const least = (limit: keyof StepLimits): number => Math.min(...devices.map(({ stepLimits }) => stepLimits[limit]));
  return { stepTokens: least("stepTokens"), logitRows: least("logitRows"), passRows: least("passRows") };
}

/** The query rows in a lane that sees this many tokens. */
export function laneRowsAt(contextTokens: number): number {
  const { laneScores, leastRows, mostRows } = ATTENTION_TILE;
  return Math.min(mostRows, Math.max(leastRows, Math.floor(laneScores / contextTokens)));
}
