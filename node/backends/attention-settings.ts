// What the CPU's and the GPU's attention both need to know of a layer.
import type { HeadShape } from "../../shared/model/parts/attention.js";
import { attentionsIn } from "../../shared/model/parts/block.js";
import type { Rope } from "../../shared/model/rope.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { tailOf } from "../../shared/model/tail.js";
import type { Graph, Value } from "../model/graph.js";
import { ensureRopeTable, type RopeTable } from "../weights/rope-table.js";
import type { RunnerSettings } from "./backend.js";

/** A layer's attention, for the context that it is loaded with. */
export interface AttentionSettings extends HeadShape {
  readonly scale?: number;
  /** Absent when the window covers the whole context. */
  readonly window?: number;
  readonly rope?: RopeTable;
  /** Set in place of `rope` when the angles are inputs of the graph; see rotation.ts. */
  readonly fedRope?: Rope;
  /** Whether the tokens of some chunks see each other, as a picture's do in some models. */
  readonly looksAhead?: boolean;
  /** Set when the keys may stand for the values. */
  readonly keysAreValues?: boolean;
  /** Set when its KV is in the windows' own pool. */
  readonly keepsWindowOnly?: boolean;
  /** The size of its pool. */
  readonly pages: number;
}

/** Set when the model takes pictures whose tokens have several positions. */
export function fedRopeOf({ tower, blocks }: ModelSpec): Rope | undefined {
  return tower && attentionsIn(blocks).find(({ rope }) => rope?.axes)?.rope;
}

/** For the layers that attend, by their numbers in the whole model. Writes the rope tables that the cache lacks. */
export async function attentionSettingsOf(settings: RunnerSettings): Promise<Map<number, AttentionSettings>> {
  const { cache, layers, contextTokens, pages, tailPages = pages } = settings;
  const { spec } = cache.model;
  const windowsHavePool = tailOf(spec, contextTokens)?.kind === "window";
  const fedRope = fedRopeOf(spec);
  const tables = new Map<string, RopeTable>();
  const byLayer = new Map<number, AttentionSettings>();
  for (let layer = layers.start; layer < layers.end; layer++) {
    const { mixer } = spec.blocks[layer];
    if (mixer.kind === "delta") continue;
    const { kind, heads, kvHeads, headDim, scale, window = Infinity } = mixer;
    const rope = fedRope ? undefined : mixer.rope;
    if (rope && !tables.has(rope.name)) tables.set(rope.name, await ensureRopeTable(cache, rope, contextTokens));
    const keepsWindowOnly = windowsHavePool && window < contextTokens;
    byLayer.set(layer, {
      heads,
      kvHeads,
      headDim,
      scale,
      window: window < contextTokens ? window : undefined,
      rope: rope && tables.get(rope.name),
      fedRope,
      looksAhead: spec.tower?.placeholders?.mutual,
      keysAreValues: kind === "latent",
      keepsWindowOnly,
      pages: keepsWindowOnly ? tailPages : pages,
    });
  }
  return byLayer;
}

export function ofLayer<T>(byLayer: ReadonlyMap<number, T>, layer: number): T {
  const own = byLayer.get(layer);
  if (!own) throw new Error(`layer ${layer} does not attend`);
  return own;
}

export function ropeValues(g: Graph, { cos, sin }: RopeTable): Value[] {
  return [g.external(`${cos.file}:cos`, cos), g.external(`${sin.file}:sin`, sin)];
}
