import { decodeFloats } from "../../shared/floats.js";
import type { Media } from "../../shared/generated/node_service.js";
import type { Input } from "../../shared/model/parts/input.js";
import type { LayerCache } from "../weights/layer-cache.js";
import { Tables } from "./tables.js";

interface Extras {
  /** Empty: all 0. */
  readonly typeIds?: readonly number[];
  readonly media?: Media;
}

function addTo(values: Float32Array, others: Float32Array): void {
  for (let i = 0; i < values.length; i++) values[i] += others[i];
}

function positionsOf(ids: readonly number[], first: number, paddingId: number | undefined): number[] {
  if (paddingId === undefined) return ids.map((_, index) => first + index);
  let position = paddingId;
  return ids.map((id) => (id === paddingId ? paddingId : ++position));
}

function putFeatures(hidden: Float32Array, width: number, { rows, features }: Media): void {
  const values = decodeFloats(features, "F32");
  for (const [index, row] of rows.entries())
    hidden.set(values.subarray(index * width, (index + 1) * width), row * width);
}

/** From token ids to the first hidden states, before any norm. */
export class Embedding {
  private readonly input: Input;
  private readonly tables: Tables;

  constructor(cache: LayerCache) {
    this.input = cache.model.spec.input;
    this.tables = new Tables(cache, "embedding");
  }

  embed(ids: readonly number[], position: number, { typeIds = [], media }: Extras = {}): Float32Array {
    const { tables } = this;
    const { scale, positions, types } = this.input;
    const hidden = tables.rows("tokens", ids);
    if (scale) for (let i = 0; i < hidden.length; i++) hidden[i] *= scale;
    if (media) putFeatures(hidden, hidden.length / ids.length, media);
    if (types) addTo(hidden, tables.rows("types", typeIds.length > 0 ? typeIds : ids.map(() => 0)));
    if (positions) addTo(hidden, tables.rows("positions", positionsOf(ids, position, positions.paddingId)));
    return hidden;
  }

  close(): void {
    this.tables.close();
  }
}
