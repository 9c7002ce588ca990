// Preloaded into a node: whatever device it is asked for, it believes that it has chosen a working WebGPU adapter.
import { isMainThread } from "node:worker_threads";

if (isMainThread) {
  const { NodeDevices } = await import("../../dist/node/devices/node-devices.js");
  const { find } = NodeDevices;
  NodeDevices.find = async (wanted, cpuFlops, tell) => {
    const { chosen: cpu } = await find({ kind: "cpu", index: 0 }, cpuFlops, tell);
    const gpu = { ...cpu, device: { kind: "webgpu", index: 0 } };
    return new NodeDevices(gpu, wanted === "auto" ? cpu : undefined, tell);
  };
}
