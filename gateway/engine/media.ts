// Where a prompt's pictures let a chunk end, and what a chunk carries of them.
import { bytesOf } from "../../shared/floats.js";
import type { Media } from "../../shared/generated/node_service.js";
import type { Prompt } from "./tokens.js";

/**
 * The rest of the mutual tile that `position` is in, or 0. A chunk may begin inside one, since cached KV for its first
 * tokens came from the whole.
 */
export function mutualTokensAt(prompt: Prompt, position: number): number {
  const span = prompt.mediaWithin(position, position + 1).find(({ mutual }) => mutual);
  return span ? span.start + span.tokens - position : 0;
}

/** The tokens from `position` up to the next that belongs to a mutual tile. */
export function causalTokensAt(prompt: Prompt, position: number): number {
  const span = prompt.mediaWithin(position, Infinity).find(({ mutual }) => mutual);
  return span ? Math.max(0, span.start - position) : Infinity;
}

export function mediaOf(prompt: Prompt, start: number, end: number): Media | undefined {
  const spans = prompt.mediaWithin(start, end);
  if (spans.length === 0) return undefined;
  const rows: number[] = [];
  const parts = spans.map((span) => {
    const [from, to] = [Math.max(start, span.start), Math.min(end, span.start + span.tokens)];
    for (let position = from; position < to; position++) rows.push(position - start);
    const width = span.features.length / span.tokens;
    return bytesOf(span.features.subarray((from - span.start) * width, (to - span.start) * width));
  });
  return { rows, features: Buffer.concat(parts), mutual: spans[0].mutual };
}
