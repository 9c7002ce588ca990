// Published encoders against transformers and sentence-transformers.
import { beforeAll, describe, expect, it } from "vitest";
import { FULL, REAL_CACHE } from "../support/fixtures.js";
import { serve, stopAll } from "../support/processes.js";
import { allReady, REAL_TASKS, replay } from "../support/recorded-tasks.js";

const SMALL = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"];
const OTHERS = Object.keys(REAL_TASKS).filter((model) => !SMALL.includes(model));
const UNQUANTISED = { quant: "none", leastCosine: 0.9999, mostError: 1e-3 };

describe.each([
  { models: SMALL, ...UNQUANTISED },
  { models: SMALL, quant: "default", leastCosine: 0.999, mostError: 0.02 },
  ...(FULL ? OTHERS.map((model) => ({ models: [model], ...UNQUANTISED })) : []),
])("quant $quant", ({ models, quant, leastCosine, mostError }) => {
  let api;
  beforeAll(async () => {
    await stopAll();
    const flags = ["--nodes", 1, "--cache-dir", REAL_CACHE, ...(quant === "default" ? [] : ["--quant", quant])];
    api = await serve(models[0], [...models.slice(1), ...flags]);
    await allReady(api);
  });

  it.each(models)("%s gives the reference's results", async (model) => {
    const { cosine, error } = await replay(api, model, REAL_TASKS[model]);
    if (process.env.RINGLET_TEST_VERBOSE) console.log(model, quant, { cosine, error });
    expect(cosine).toBeGreaterThanOrEqual(leastCosine);
    expect(error).toBeLessThan(mostError);
  });
});
