// Preloaded into a node: at step SABOTAGE_STEP the executor throws SABOTAGE as a driver would, blocks for good, or
// waits for a file to appear.
import { existsSync } from "node:fs";
import { parentPort } from "node:worker_threads";

if (parentPort) {
  const { Shard } = await import("../../dist/node/stage/shard.js");
  const { runStep } = Shard.prototype;
  let steps = 0;
  Shard.prototype.runStep = function (...args) {
    if (++steps !== Number(process.env.SABOTAGE_STEP)) return runStep.apply(this, args);
    const how = process.env.SABOTAGE;
    const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    if (how === "hang") block();
    if (!how.startsWith("wait for ")) throw new Error(how);
    while (!existsSync(how.slice("wait for ".length))) block(10);
    return runStep.apply(this, args);
  };
}
