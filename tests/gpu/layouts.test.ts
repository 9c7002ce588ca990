// A matrix of more than one slab, as this release stores it and as the first did.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { LayerRunner } from "../../node/stage/layer-runner.js";
import { withKeptUnits } from "../../node/weights/kept-units.js";
import { buildUnit, unitFile, unitPath } from "../../node/weights/layer-cache.js";
import { CPU, DEVICES } from "../../shared/devices.js";
import { maxDifference, open, scratch } from "../support/fixtures.js";
import { needsGpu } from "../support/gpu.js";
import { wideModel } from "../support/wide-model.js";

const GPU = await needsGpu();
const UNITS = ["embedding", 0, "head"];

async function logitsFrom(cache, device) {
  const pool = { pages: 2, pageTokens: DEVICES[device.kind].pageTokens, contextTokens: 2, sampledVocabulary: 33_000 };
  const runner = await LayerRunner.load({ ...pool, cache, layers: { start: 0, end: 1 }, device, threads: 2 });
  return runner.runDirect({ position: 0, pages: [1], input: [7, 9] }).finally(() => runner.close());
}

it("gives the same logits from gpu2's joined slabs as from gpu1's, which still serve", async () => {
  const model = await open(await wideModel({ num_hidden_layers: 1, vocab_size: 33_000 }));
  async function build(storage) {
    const cache = { model, quant: "int8", cacheDir: scratch(), ...storage };
    for (const unit of UNITS) await buildUnit(cache, unit, model, () => {});
    return cache;
  }
  const current = await build({ kernels: "gpu" });
  const { cacheDir } = await build({ kernels: "gpu", kept: UNITS });
  const said = [];
  const earlier = withKeptUnits({ ...current, cacheDir }, UNITS, (message) => said.push(message));
  expect(said).toEqual([expect.stringMatching(/earlier, slower layout.*--upgrade/)]);
  const digests = [current, earlier].map((cache) => [
    unitFile(cache, "head"),
    createHash("sha256")
      .update(readFileSync(unitPath(cache, "head")))
      .digest("hex")
      .slice(0, 12),
  ]);
  expect(digests).toMatchInlineSnapshot(`
    [
      [
        "head.int8.gpu2",
        "ba860dfd5d14",
      ],
      [
        "head.int8.gpu1",
        "8bba75d0ce17",
      ],
    ]
  `);

  const logits = await logitsFrom(current, GPU);
  expect(maxDifference(logits, await logitsFrom(earlier, GPU))).toBeLessThan(0.01);
  const exact = await logitsFrom(await build({ kernels: "cpu", quant: "none" }), CPU);
  expect(maxDifference(logits, exact)).toBeLessThan(0.03 * Math.max(...exact));
});
