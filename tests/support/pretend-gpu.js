// Preloaded into a node: whatever device it is asked for, it believes that it has chosen a working WebGPU adapter.
import { isMainThread } from "node:worker_threads";

if (isMainThread) {
  const { Executor } = await import("../../dist/node/stage/executor.js");
  const { start } = Executor;
  Executor.start = async (options) => {
    const executor = await start({ ...options, device: { kind: "cpu", index: 0 } });
    executor.choice = { ...executor.choice, device: { kind: "webgpu", index: 0 } };
    return executor;
  };
}
