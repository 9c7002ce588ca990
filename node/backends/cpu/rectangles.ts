import { MAX_GATHERED_TOKENS } from "../../../shared/step-limits.js";

interface Extent {
  readonly position: number;
  readonly tokens: number;
}

/**
 * Groups a ragged step into runs whose chunks have equal token counts, padded to the longest context in each.
 * Another run reads the weights again, which costs as much as attending over `runCost` more tokens of padding.
 */
export function planRectangles<T extends Extent>(chunks: readonly T[], runCost: number): T[][] {
  const sorted = chunks.toSorted((a, b) => a.tokens - b.tokens || b.position - a.position);
  const rectangles: T[][] = [];
  for (const [index, chunk] of sorted.entries()) {
    const open = rectangles.at(-1);
    // Several chunks of more than one token can share a run only if none has a past.
    if (open?.[0].tokens === chunk.tokens && (chunk.tokens === 1 || open[0].position === 0)) {
      const followers = sorted.slice(index).filter((other) => other.tokens === chunk.tokens).length;
      const padding = (open[0].position - chunk.position) * chunk.tokens * followers;
      const gathered = (open.length + 1) * (open[0].position + chunk.tokens);
      if (padding <= runCost && gathered <= MAX_GATHERED_TOKENS) {
        open.push(chunk);
        continue;
      }
    }
    rectangles.push([chunk]);
  }
  return rectangles;
}
