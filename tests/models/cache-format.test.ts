import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { buildUnit, unitFile, unitPath } from "../../node/weights/layer-cache.js";
import { ROUNDINGS } from "../../shared/model/layout.js";
import { open, scratch, tiny } from "../support/fixtures.js";

// Users' caches outlive releases. When this fails, add a layout name in shared/model/layout.ts.
it("writes the same bytes under the same file name", async () => {
  const model = await open(tiny("qwen3"));
  const digests = {};
  for (const cache of ["cpu", "gpu"].flatMap((kernels) =>
    ROUNDINGS.map((quant) => ({ model, quant, kernels, cacheDir: scratch() })),
  )) {
    for (const unit of ["embedding", 0, "head"]) {
      await buildUnit(cache, unit, model, () => {});
      digests[unitFile(cache, unit)] = createHash("sha256")
        .update(readFileSync(unitPath(cache, unit)))
        .digest("hex")
        .slice(0, 12);
    }
  }
  expect(digests).toMatchInlineSnapshot(`
    {
      "embedding": "b0165fbe5e8d",
      "head.int4.cpu1": "57bb7840775f",
      "head.int4.gpu1": "4842d75cf52e",
      "head.int8.cpu1": "57bb7840775f",
      "head.int8.gpu1": "4842d75cf52e",
      "head.none.cpu1": "4ac7cebb2d41",
      "head.none.gpu1": "137d795fc213",
      "layer-0.int4.cpu1": "9fd3145cf28f",
      "layer-0.int4.gpu1": "46579e960535",
      "layer-0.int8.cpu1": "49170aff831b",
      "layer-0.int8.gpu1": "62b890d13993",
      "layer-0.none.cpu1": "6b3d0755992b",
      "layer-0.none.gpu1": "6550efba4bec",
    }
  `);
});

it("writes the same bytes for a GPU's int8 experts", async () => {
  const model = await open(tiny("qwen3_moe"));
  const cache = { model, quant: "int8", kernels: "gpu", cacheDir: scratch() };
  await buildUnit(cache, 0, model, () => {});
  const digest = createHash("sha256")
    .update(readFileSync(unitPath(cache, 0)))
    .digest("hex");
  expect([unitFile(cache, 0), digest.slice(0, 12)]).toMatchInlineSnapshot(`
    [
      "layer-0.int8.gpu2",
      "eac97b05a02e",
    ]
  `);
});

it("writes the same bytes for fused projections, offset gains and experts", async () => {
  const digests = {};
  for (const family of ["mistral", "phi3", "gemma3_text", "qwen3_moe"]) {
    const model = await open(tiny(family));
    for (const kernels of ["cpu", "gpu"]) {
      const hash = createHash("sha256");
      for (const cache of ROUNDINGS.map((quant) => ({ model, quant, kernels, cacheDir: scratch(), kept: [0] }))) {
        for (const unit of [0, "head"]) {
          await buildUnit(cache, unit, model, () => {});
          hash.update(readFileSync(unitPath(cache, unit)));
        }
      }
      digests[`${family}.${kernels}1`] = hash.digest("hex").slice(0, 12);
    }
  }
  expect(digests).toMatchInlineSnapshot(`
    {
      "gemma3_text.cpu1": "5f09b044be8a",
      "gemma3_text.gpu1": "23fd68b84f66",
      "mistral.cpu1": "004c0ad31173",
      "mistral.gpu1": "747b06d04210",
      "phi3.cpu1": "d3b5816c48f2",
      "phi3.gpu1": "98069d38d857",
      "qwen3_moe.cpu1": "a94bfcdfffbd",
      "qwen3_moe.gpu1": "f4f28975735b",
    }
  `);
});
