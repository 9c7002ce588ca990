// Where a prompt's pictures let a chunk end, and what a chunk carries of them.
import { bytesOf } from "../floats.js";
import type { Media, Numbers } from "../generated/node_service.js";

/** A run of a prompt's tokens that stands for one tile of a picture. */
export interface TileSpan {
  readonly start: number;
  readonly tokens: number;
  /** [tokens, hidden], from the tower. */
  readonly features: Float32Array;
  /** Whether its tokens all see each other, so that a chunk cannot end among them. */
  readonly mutual: boolean;
  /** Set when rope sees its tokens as lines of this many. */
  readonly columns?: number;
}

/** A time, a line and a column. */
export const ROPE_AXES = 3;

/** Every function in this file takes `spans` in the prompt's order. */
export function spansWithin<Span extends TileSpan>(spans: readonly Span[], start: number, end: number): Span[] {
  return spans.filter((span) => span.start < end && start < span.start + span.tokens);
}

/**
 * How many tokens are left of the mutual tile that `position` is in, or 0. A chunk may begin inside one, since the
 * cached KV of its first tokens was computed with the whole tile in view.
 */
export function mutualTokensAt(spans: readonly TileSpan[], position: number): number {
  const span = spansWithin(spans, position, position + 1).find(({ mutual }) => mutual);
  return span ? span.start + span.tokens - position : 0;
}

/** The tokens from `position` up to the next that belongs to a mutual tile. */
export function causalTokensAt(spans: readonly TileSpan[], position: number): number {
  const span = spansWithin(spans, position, Infinity).find(({ mutual }) => mutual);
  return span ? Math.max(0, span.start - position) : Infinity;
}

export function mediaOf(spans: readonly TileSpan[], start: number, end: number): Media | undefined {
  const within = spansWithin(spans, start, end);
  if (within.length === 0) return undefined;
  const rows: number[] = [];
  const parts = within.map((span) => {
    const [from, to] = [Math.max(start, span.start), Math.min(end, span.start + span.tokens)];
    for (let position = from; position < to; position++) rows.push(position - start);
    const width = span.features.length / span.tokens;
    return bytesOf(span.features.subarray((from - span.start) * width, (to - span.start) * width));
  });
  return { rows, features: Buffer.concat(parts), mutual: within[0].mutual };
}

/**
 * M-RoPE's positions for the tokens from `start` up to `end`, or none if they are the plain ones. A picture's tokens
 * count their lines and columns on from one time, and the text after it goes on from its longer edge.
 */
export function ropePositionsOf(spans: readonly TileSpan[], start: number, end: number): Numbers | undefined {
  const pictures = spans.flatMap(({ columns, ...span }) => (columns && span.start < end ? { ...span, columns } : []));
  if (pictures.length === 0) return undefined;
  const positions: number[] = [];
  let skipped = 0;
  for (let position = start, next = 0; position < end; position++) {
    for (; next < pictures.length && pictures[next].start + pictures[next].tokens <= position; next++) {
      const { tokens, columns } = pictures[next];
      skipped += tokens - Math.max(columns, tokens / columns);
    }
    const within = position - (pictures[next]?.start ?? Infinity);
    const time = position - skipped - Math.max(0, within);
    if (within < 0) positions.push(time, time, time);
    else
      positions.push(
        time,
        time + Math.floor(within / pictures[next].columns),
        time + (within % pictures[next].columns),
      );
  }
  return { values: positions };
}
