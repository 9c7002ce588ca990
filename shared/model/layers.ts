import { invalid } from "../errors.js";
import { formatLayers, type LayerRange } from "./spec.js";

/** What --layers stands for in a model with `count` of them: every layer, if it was not given. */
export function checkLayers(asked: LayerRange | undefined, count: number): LayerRange {
  if (!asked) return { start: 0, end: count };
  if (asked.start < asked.end && asked.end <= count) return asked;
  throw invalid(`--layers ${formatLayers(asked)} is out of range: the model's layers are 0-${count - 1}`);
}
