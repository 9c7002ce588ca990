import { join } from "node:path";
import { isIntact, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import type { Rope } from "../../shared/model/spec.js";
import type { ExternalTensor } from "../graph/graph.js";
import { cacheFolder, type LayerCache } from "./layer-cache.js";

export interface RopeTable {
  readonly cos: ExternalTensor;
  readonly sin: ExternalTensor;
}

export async function ensureRopeTable(
  cache: LayerCache,
  rope: Rope,
  positions: number,
  type: "float32" | "float16",
): Promise<RopeTable> {
  const file = `rope-${positions}.${type}`;
  const pairs = rope.frequencies.length;
  const bytes = (type === "float32" ? 4 : 2) * positions * pairs;
  const path = join(cacheFolder(cache), file);
  if (!(await isIntact(path))) {
    const table = new Float32Array(2 * positions * pairs);
    for (let cell = 0; cell < positions * pairs; cell++) {
      // transformers rounds the angle to float32, and models are trained that way.
      const angle = Math.fround(Math.floor(cell / pairs) * Math.fround(rope.frequencies[cell % pairs]));
      table[cell] = Math.cos(angle);
      table[positions * pairs + cell] = Math.sin(angle);
    }
    await writeCacheFile(path, 2 * bytes, (handle) =>
      writeAt(handle, bytesOf(type === "float32" ? table : encodeHalves(table)), 0),
    );
  }
  const half = { file, bytes, type, dims: [positions, pairs] } as const;
  return { cos: { ...half, offset: 0 }, sin: { ...half, offset: bytes } };
}
