import { closeSync, openSync, readSync } from "node:fs";
import { layoutOf, type Table } from "../../shared/model/layout.js";
import type { Unit } from "../../shared/model/weights.js";
import { type LayerCache, unitPath } from "../weights/layer-cache.js";

/**
 * Looks rows up in a unit's cache file. A step needs only a few, so a table is never loaded, rounded or put on a GPU;
 * the operating system keeps the rows in use.
 */
export class Tables {
  private readonly fd: number;
  private readonly tables: ReadonlyMap<string, Table>;

  constructor(cache: LayerCache, unit: Unit) {
    this.tables = new Map(layoutOf(cache.model, unit, cache).tables.map((table) => [table.weight.name, table]));
    this.fd = openSync(unitPath(cache, unit), "r");
  }

  /** Consecutive rows, as positions are, take one read, and a repeated row takes none. */
  rows(name: string, ids: readonly number[]): Float32Array {
    const table = this.tables.get(name);
    if (!table) throw new Error(`there is no table of ${name}`);
    const { rowBytes, offset, format } = table;
    const bytes = new Uint8Array(ids.length * rowBytes);
    for (let first = 0, end = 1; first < ids.length; first = end++) {
      if (ids[first] === ids[first - 1]) {
        bytes.copyWithin(first * rowBytes, (first - 1) * rowBytes, first * rowBytes);
        continue;
      }
      while (ids[end] === ids[end - 1] + 1) end++;
      readSync(this.fd, bytes, first * rowBytes, (end - first) * rowBytes, offset + ids[first] * rowBytes);
    }
    return format.decode(bytes);
  }

  close(): void {
    closeSync(this.fd);
  }
}
