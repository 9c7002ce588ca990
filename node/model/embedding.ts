import { closeSync, openSync, readSync } from "node:fs";
import { decodeFloats } from "../../shared/floats.js";
import { layoutOf, type Table } from "../../shared/model/layout.js";
import { type LayerCache, unitPath } from "../weights/layer-cache.js";

/**
 * Looks tokens up in the cache file. A step needs only a few rows, so the table is never loaded, quantised or
 * put on a GPU; the operating system keeps the rows in use.
 */
export class Embedding {
  private readonly fd: number;
  private readonly tokens: Table;
  private readonly positions: Table | undefined;
  private readonly scale: number | undefined;

  constructor(cache: LayerCache) {
    this.scale = cache.model.spec.input.scale;
    [this.tokens, this.positions] = layoutOf(cache.model, "embedding", cache).tables;
    this.fd = openSync(unitPath(cache, "embedding"), "r");
  }

  embed(ids: readonly number[], position: number): Float32Array {
    const { rowBytes, offset, dtype } = this.tokens;
    const rows = new Uint8Array(ids.length * rowBytes);
    for (const [index, id] of ids.entries())
      readSync(this.fd, rows, index * rowBytes, rowBytes, offset + id * rowBytes);
    const hidden = decodeFloats(rows, dtype);
    if (this.scale) for (let i = 0; i < hidden.length; i++) hidden[i] *= this.scale;
    if (this.positions) this.addPositions(this.positions, hidden, position, ids.length);
    return hidden;
  }

  private addPositions({ rowBytes, offset, dtype }: Table, hidden: Float32Array, first: number, count: number): void {
    const rows = new Uint8Array(count * rowBytes);
    readSync(this.fd, rows, 0, rows.length, offset + first * rowBytes);
    const learned = decodeFloats(rows, dtype);
    for (let i = 0; i < hidden.length; i++) hidden[i] += learned[i];
  }

  close(): void {
    closeSync(this.fd);
  }
}
