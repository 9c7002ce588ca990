// What the CPU's and the GPU's attention both need to know of a layer.
import type { LayerRange } from "../../shared/model/layers.js";
import type { HeadShape } from "../../shared/model/parts/attention.js";
import type { Graph, Value } from "../model/graph.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { ensureRopeTable, type RopeTable } from "../weights/rope-table.js";

/** A layer's attention, for the context that it is loaded with. */
export interface AttentionSettings extends HeadShape {
  readonly scale?: number;
  /** Absent when the window covers the whole context. */
  readonly window?: number;
  readonly rope?: RopeTable;
  /** Whether the tokens of some chunks see each other, as a picture's do in some models. */
  readonly looksAhead?: boolean;
}

/** By a layer's number in the whole model. Writes the rope tables that are not yet in the cache. */
export async function attentionSettingsOf(
  cache: LayerCache,
  { start, end }: LayerRange,
  contextTokens: number,
): Promise<(layer: number) => AttentionSettings> {
  const mixers = cache.model.spec.blocks.map(({ mixer }) => mixer);
  const tables = new Map<string, RopeTable>();
  for (const { rope } of mixers.slice(start, end)) {
    if (rope && !tables.has(rope.name)) tables.set(rope.name, await ensureRopeTable(cache, rope, contextTokens));
  }
  return (layer) => {
    const { heads, kvHeads, headDim, scale, window = Infinity, rope } = mixers[layer];
    return {
      heads,
      kvHeads,
      headDim,
      scale,
      window: window < contextTokens ? window : undefined,
      rope: rope && tables.get(rope.name),
      looksAhead: cache.model.spec.tower?.placeholders?.mutual,
    };
  };
}

export function ropeValues(g: Graph, { cos, sin }: RopeTable): Value[] {
  return [g.external(`${cos.file}:cos`, cos), g.external(`${sin.file}:sin`, sin)];
}
