import type { ModelSpec } from "../../shared/model/spec.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { ensureRopeTable, type RopeTable } from "../weights/rope-table.js";
import type { Attributes, Graph, Value } from "./graph.js";

/** How a layer sees the context. */
export interface Reach {
  /** The tokens that one attends to, itself included. Absent when that is all of them. */
  readonly window?: number;
  readonly rope?: RopeTable;
}

/** The attributes by which both attention operators take a model's scale and a layer's window. */
export function scoreAttributes({ attentionScale }: ModelSpec, { window }: Reach): Attributes {
  return { ...(attentionScale && { scale: { float: attentionScale } }), ...(window && { local_window_size: window }) };
}

export function ropeValues(g: Graph, { cos, sin }: RopeTable): Value[] {
  return [g.external(`${cos.file}:cos`, cos), g.external(`${sin.file}:sin`, sin)];
}

/** By a layer's number in the whole model. Writes the rope tables that are not yet in the cache. */
export async function reachOfLayers(cache: LayerCache, contextTokens: number): Promise<(layer: number) => Reach> {
  const { rope, window } = cache.model.spec;
  const whole = { rope: rope && (await ensureRopeTable(cache, "rope", rope, contextTokens)) };
  if (!window) return () => whole;
  const windowed = {
    window: window.tokens < contextTokens ? window.tokens : undefined,
    rope: window.rope ? await ensureRopeTable(cache, "rope-window", window.rope, contextTokens) : whole.rope,
  };
  return (layer) => (window.layers.includes(layer) ? windowed : whole);
}
