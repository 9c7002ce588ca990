import { join } from "node:path";
import { isIntact, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { bytesOf, encodeHalves } from "../../shared/floats.js";
import { angleAt, frequenciesFor, type Rope } from "../../shared/model/rope.js";
import { COMPUTE_TYPES } from "../../shared/model/slab-formats.js";
import type { ExternalTensor } from "../model/graph.js";
import { cacheFolder, type LayerCache } from "./layer-cache.js";

export interface RopeTable {
  readonly cos: ExternalTensor;
  readonly sin: ExternalTensor;
  readonly interleaved?: boolean;
}

/** The file's name has the number of positions, and so also says which of LongRoPE's frequencies it holds. */
export async function ensureRopeTable(cache: LayerCache, rope: Rope, positions: number): Promise<RopeTable> {
  const type = COMPUTE_TYPES[cache.kernels];
  const file = `${rope.name}-${positions}.${type}`;
  const frequencies = frequenciesFor(rope, positions);
  const pairs = frequencies.length;
  const bytes = (type === "float32" ? 4 : 2) * positions * pairs;
  const path = join(cacheFolder(cache), file);
  if (!(await isIntact(path))) {
    const table = new Float32Array(2 * positions * pairs);
    for (let cell = 0; cell < positions * pairs; cell++) {
      const angle = angleAt(Math.floor(cell / pairs), frequencies[cell % pairs]);
      table[cell] = rope.amplitude * Math.cos(angle);
      table[positions * pairs + cell] = rope.amplitude * Math.sin(angle);
    }
    await writeCacheFile(path, 2 * bytes, (handle) =>
      writeAt(handle, bytesOf(type === "float32" ? table : encodeHalves(table)), 0),
    );
  }
  const half = { file, bytes, type, dims: [positions, pairs] } as const;
  return { cos: { ...half, offset: 0 }, sin: { ...half, offset: bytes }, interleaved: rope.interleaved };
}
