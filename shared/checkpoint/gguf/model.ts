// What an architecture reads: the header of all a model's parts.
import { z } from "zod";
import type { GgufHeader } from "./header.js";
import { readKeys } from "./keys.js";

export type Config = Record<string, unknown>;

export type Header = Pick<GgufHeader, "metadata" | "tensors">;

export interface GgufModel extends Header {
  /** The values of those of the ROPE_TENSORS that it has. */
  readonly ropeFactors: Readonly<Record<string, readonly number[] | undefined>>;
}

/** Each divides the frequencies of rope, which a config gives as numbers. */
export const ROPE_TENSORS = ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];

/** With these keys under the architecture's `name` in place of its own. */
export function withKeys(model: GgufModel, name: string, keys: Readonly<Record<string, unknown>>): GgufModel {
  const named = Object.entries(keys).map(([key, value]) => [`${name}.${key}`, value]);
  return { ...model, metadata: { ...model.metadata, ...Object.fromEntries(named) } };
}

/** `block_count` includes the layers past the last, which predict further tokens and are not run. */
export function withoutExtraLayers(model: GgufModel, name: string): GgufModel {
  const k = readKeys(model.metadata, name, { block_count: z.int(), nextn_predict_layers: z.int().min(0).default(0) });
  if (k.nextn_predict_layers === 0) return model;
  const layers = k.block_count - k.nextn_predict_layers;
  const isExtra = (tensor: string): boolean => Number(/^blk\.(\d+)\./.exec(tensor)?.[1]) >= layers;
  const tensors = new Map([...model.tensors].filter(([tensor]) => !isExtra(tensor)));
  return withKeys({ ...model, tensors }, name, { block_count: layers });
}
