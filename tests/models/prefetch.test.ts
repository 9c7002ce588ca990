import { readdirSync, statfsSync } from "node:fs";
import { expect, it } from "vitest";
import { cacheFolder } from "../../node/weights/layer-cache.js";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { MIB } from "../../shared/format.js";
import { open, ROOT, scratch, tiny } from "../support/fixtures.js";

// The built one, since it starts a worker.
const { LayerFetcher } = await import(`${ROOT}/dist/node/weights/layer-fetcher.js`);

it("does not prefetch a unit that would nearly fill the disk", async () => {
  const [reference, cacheDir] = [tiny("qwen3"), scratch()];
  const { manifest, spec } = await open(reference);
  const { bavail, bsize } = statfsSync(cacheDir);
  // An embedding that fits, with 256 MiB to spare.
  const vocabulary = Math.floor((bavail * bsize - 256 * MIB) / (2 * spec.hidden));
  const cache = { model: { manifest, spec: { ...spec, vocabulary } }, cacheDir, quant: "int8", kernels: "cpu" };
  const prefetched = new LayerFetcher(() => {}, 1).fetch({
    cache,
    route: { reference, hub: hubSettings({}) },
    units: ["embedding"],
    signal: new AbortController().signal,
    pause: async () => {},
  });
  await expect(prefetched).rejects.toThrow(/would leave under [\d.]+ GiB free on the disk/);
  expect(readdirSync(cacheFolder(cache))).toEqual(["label"]);
});
