import { decodeFloats } from "../../shared/floats.js";
import type { Media } from "../../shared/generated/node_service.js";
import type { Input } from "../../shared/model/parts/input.js";
import { LAYER_INPUTS } from "../../shared/model/parts/layer-input.js";
import { streamWidthOf } from "../../shared/model/spec.js";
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

/** Copies rows of `width` into the wider rows of `to`, from their `column` on. */
function putRows(to: Float32Array, toWidth: number, column: number, rows: Float32Array, width: number): void {
  for (let row = 0; row < rows.length / width; row++) {
    to.set(rows.subarray(row * width, (row + 1) * width), row * toWidth + column);
  }
}

/** From token ids to the first hidden states, before any norm. */
export class Embedding {
  private readonly input: Input;
  private readonly tables: Tables;
  private readonly width: number;

  constructor(cache: LayerCache) {
    this.input = cache.model.spec.input;
    this.width = streamWidthOf(cache.model.spec);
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
    return this.width === hidden.length / ids.length ? hidden : this.withCarried(ids, hidden);
  }

  /** What else is carried starts as zeros, until a layer sets it. */
  private withCarried(ids: readonly number[], hidden: Float32Array): Float32Array {
    const { layerInputs } = this.input;
    const hiddenWidth = hidden.length / ids.length;
    const stream = new Float32Array(ids.length * this.width);
    putRows(stream, this.width, 0, hidden, hiddenWidth);
    if (layerInputs) {
      const rows = this.tables.rows(LAYER_INPUTS, ids).map((value) => value * layerInputs.scale);
      putRows(stream, this.width, hiddenWidth, rows, layerInputs.width);
    }
    return stream;
  }

  close(): void {
    this.tables.close();
  }
}
