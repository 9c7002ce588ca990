import fc from "fast-check";
import { afterAll } from "vitest";
import { removeScratch } from "./fixtures.js";
import { stopAll } from "./processes.js";

fc.configureGlobal({ seed: 20261225, numRuns: 300 });

afterAll(async () => {
  await stopAll();
  removeScratch();
});
