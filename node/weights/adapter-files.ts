// An adapter's weights in a node's cache: a file for each layer, beside the model's.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { adapterLayoutOf } from "../../shared/adapters/layout.js";
import { isIntact, writeAt, writeCacheFile } from "../../shared/cache-file.js";
import { invalid } from "../../shared/errors.js";
import type { Adapter } from "../../shared/generated/ring_service.js";
import { cacheFolder, type LayerCache } from "./layer-cache.js";

export type ReadAdapter = (fingerprint: string, layer: number) => AsyncIterable<Uint8Array>;

export function adapterFile({ fingerprint }: Adapter, layer: number): string {
  if (!/^[0-9a-f]{16}$/.test(fingerprint)) throw invalid("an adapter's fingerprint is malformed");
  return `adapter-${fingerprint}-${layer}.lora1`;
}

function layersOf({ weights }: Adapter): number[] {
  return [...new Set(weights.map(({ layer }) => layer))];
}

export async function fetchAdapter(cache: LayerCache, adapter: Adapter, read: ReadAdapter): Promise<void> {
  for (const layer of layersOf(adapter)) {
    const path = join(cacheFolder(cache), adapterFile(adapter, layer));
    if (await isIntact(path)) continue;
    const { bytes } = adapterLayoutOf(cache.model.spec, adapter, layer);
    await writeCacheFile(path, bytes, async (file) => {
      let at = 0;
      for await (const chunk of read(adapter.fingerprint, layer)) {
        await writeAt(file, chunk, at);
        at += chunk.length;
      }
      if (at !== bytes) throw new Error(`the gateway sent ${at} bytes of an adapter's layer, not ${bytes}`);
    });
  }
}

/** Every training run makes a new adapter, so those that are no longer served must not pile up. */
export async function removeAdapter(cache: LayerCache, adapter: Adapter): Promise<void> {
  const paths = layersOf(adapter).map((layer) => join(cacheFolder(cache), adapterFile(adapter, layer)));
  // Windows refuses while another node has one open.
  await Promise.allSettled(paths.map((path) => rm(path)));
}
