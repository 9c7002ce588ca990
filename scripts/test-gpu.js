// `npm run test:gpu -- DEVICE`: the GPU tests on that device, and then its benchmark against the CPU.
import "./setup.js";
import { spawnSync } from "node:child_process";

const [device = "webgpu", ...benchFlags] = process.argv.slice(2);
const env = { ...process.env, RINGLET_TEST_DEVICE: device };
for (const args of [
  ["node_modules/vitest/vitest.mjs", "run", "--mode", "full", "tests/gpu"],
  ["dist/bench/main.js", "device", device, ...benchFlags],
]) {
  const { status } = spawnSync(process.execPath, args, { env, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
