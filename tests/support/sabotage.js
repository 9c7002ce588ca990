// Preloaded into a node: at its tenth step the executor throws SABOTAGE as a driver would, or blocks for good.
import { parentPort } from "node:worker_threads";

if (parentPort) {
  const { Shard } = await import("../../dist/node/runtime/shard.js");
  const { runStep } = Shard.prototype;
  let steps = 0;
  Shard.prototype.runStep = function (...args) {
    if (++steps !== 10) return runStep.apply(this, args);
    if (process.env.SABOTAGE === "hang") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    throw new Error(process.env.SABOTAGE);
  };
}
