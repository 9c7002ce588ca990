import { ROPE_AXES } from "../../shared/wire/media.js";
import type { Chunk } from "./backend.js";

/** `tokens` of a chunk's tokens, from its `first`, as a chunk of their own. */
export function chunkPart<Whole extends Chunk>(whole: Whole, first: number, tokens: number): Whole {
  const { state } = whole;
  const end = first + tokens;
  const width = whole.hidden.length / whole.tokens;
  return {
    ...whole,
    position: whole.position + first,
    tokens,
    // A later part goes on from the state that the part before it wrote.
    state: state && first > 0 ? { from: state.to, to: state.to } : state,
    coordinates: whole.coordinates?.slice(ROPE_AXES * first, ROPE_AXES * end),
    hidden: whole.hidden.subarray(first * width, end * width),
    logitRows: Math.max(0, Math.min(tokens, whole.logitRows - (whole.tokens - end))),
  };
}

/** Just the tokens that have logits, to be run again for whole rows. */
export function logitTokensOf(chunk: Chunk): Chunk {
  const { tokens, logitRows } = chunk;
  return { ...chunkPart(chunk, tokens - logitRows, logitRows), mutual: undefined, shortlist: undefined };
}
