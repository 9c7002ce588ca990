import { beforeEach } from "vitest";
import { parseDevice } from "../../shared/devices.js";
import { ROOT } from "./fixtures.js";

const asked = process.env.RINGLET_TEST_DEVICE;
export const GPU_NAME = asked ?? "webgpu";

/** The GPU as its self-test says to use it. Where it does not work the file's tests skip, unless it was asked for. */
export async function needsGpu() {
  const { probe } = await import(`${ROOT}/dist/node/devices/probe.js`);
  const { device, failure } = await probe(parseDevice(GPU_NAME));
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
  const { probe } = await import(`${ROOT}/dist/node/devices/probe.js`);
  return (await probe(parseDevice(GPU_NAME))).device;
}
