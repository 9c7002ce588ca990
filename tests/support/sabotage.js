// Preloaded into a node: at step SABOTAGE_STEP a worker throws SABOTAGE as a driver would, blocks for good, or waits
// for a file to appear. It happens once in a node's life, though a failure replaces the worker.
import { existsSync, writeFileSync } from "node:fs";
import { parentPort } from "node:worker_threads";

const { SABOTAGE: how, SABOTAGE_STEP, SABOTAGE_DONE } = process.env;

if (parentPort || process.argv[1].endsWith("worker-main.js")) {
  const { LayerRunner } = await import("../../dist/node/stage/layer-runner.js");
  const { runStep } = LayerRunner.prototype;
  const { ppid } = process;
  let steps = 0;
  LayerRunner.prototype.runStep = function (...args) {
    // Steps that only time the device do not count.
    if (this.settings.cache.cacheDir.includes("ringlet-timing-")) return runStep.apply(this, args);
    if (++steps !== Number(SABOTAGE_STEP) || existsSync(SABOTAGE_DONE)) return runStep.apply(this, args);
    writeFileSync(SABOTAGE_DONE, "");
    const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    if (how === "hang") block();
    if (!how.startsWith("wait for ")) throw new Error(how);
    while (!existsSync(how.slice("wait for ".length)) && process.ppid === ppid) block(10);
    return runStep.apply(this, args);
  };
}
