import { invalid } from "../errors.js";

/** Half-open. */
export interface LayerRange {
  readonly start: number;
  readonly end: number;
}

/** Inclusive, as people and the wire write it. */
export function formatLayers({ start, end }: LayerRange): string {
  return `${start}-${end - 1}`;
}

/** The range that was asked for, or else all `count` layers. `label` is what the user calls that setting. */
export function checkLayers(asked: LayerRange | undefined, count: number, label: string): LayerRange {
  if (!asked) return { start: 0, end: count };
  if (asked.start < asked.end && asked.end <= count) return asked;
  throw invalid(`${label} ${formatLayers(asked)} is out of range: the model's layers are 0-${count - 1}`);
}
