import { join } from "node:path";
import { beforeEach } from "vitest";
import { z } from "zod";
import { readCacheJson, writeCacheJson } from "../../shared/cache-file.js";
import { parseDevice } from "../../shared/devices.js";
import { REAL_CACHE, ROOT } from "./fixtures.js";

const asked = process.env.RINGLET_TEST_DEVICE;
export const GPU_NAME = asked ?? "webgpu";

/** The self-test takes half a minute on a software driver, so one run's files share a result that passed. */
async function probed() {
  const path = join(REAL_CACHE, "gpu-probe");
  const run = process.env.VITEST_RUN_ID;
  const known = await readCacheJson(path, z.object({ run: z.literal(run), result: z.any() }));
  if (known) return known.result;
  const { probe } = await import(`${ROOT}/dist/node/devices/probe.js`);
  const result = await probe(parseDevice(GPU_NAME));
  if (result.device) await writeCacheJson(path, { run, result });
  return result;
}

/** The GPU as its self-test says to use it. Where it does not work the file's tests skip, unless it was asked for. */
export async function needsGpu() {
  const { device, failure } = await probed();
  if (failure && asked) throw new Error(`${asked} does not work: ${failure}`);
  if (failure)
    beforeEach(({ skip }) =>
      skip(`WebGPU does not work here (docs/gpu.md has a software driver): ${failure.slice(-80)}`),
    );
  // A file that skips is still collected, and names its tests from the device.
  return device ?? parseDevice(GPU_NAME);
}

/** For a file of which only some tests need the GPU. Undefined where it does not work. */
export async function workingGpu() {
  return (await probed()).device;
}
