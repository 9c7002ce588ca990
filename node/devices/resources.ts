// What this machine, or the container round this process, lets a node use.

import { availableParallelism, freemem, hostname, totalmem } from "node:os";
import { formatBytes, GIB, MIB } from "../../shared/format.js";
import type { Hello, MemoryPool } from "../../shared/generated/ring_service.js";
import type { Choice } from "./choose.js";
import { readOr } from "./read-or.js";

/** What a driver takes for itself in each process. */
const GPU_CONTEXT_BYTES = 512 * MIB;
const ASSUMED_GPU_BYTES = 4 * GIB;

/** Equal in every container on one Linux host. */
function machineId(): string {
  return readOr("/proc/sys/kernel/random/boot_id", hostname());
}

export function usableCores(): number {
  const [quota, period] = readOr("/sys/fs/cgroup/cpu.max", "max").split(" ").map(Number);
  return Math.min(availableParallelism(), quota > 0 ? Math.ceil(quota / period) : Infinity);
}

function machinePools(): MemoryPool[] {
  // macOS counts its file cache as used, so its free figure says little.
  const freeBytes = process.platform === "darwin" ? 0.7 * totalmem() : freemem() + process.memoryUsage.rss();
  const pools = [{ id: machineId(), bytes: Math.floor(freeBytes) }];
  const containerBytes = process.constrainedMemory();
  if (containerBytes > 0 && containerBytes < totalmem()) {
    pools.push({
      id: `${machineId()} ${hostname()} ${readOr("/proc/self/cgroup", "")}`.slice(0, 512),
      bytes: containerBytes,
    });
  }
  return pools;
}

/** The tightest of a node's limits. */
export function leastBytesOf(pools: readonly MemoryPool[]): number {
  return Math.min(...pools.map(({ bytes }) => bytes));
}

/** What a CPU node started now could use. */
export function machineBytes(): number {
  return leastBytesOf(machinePools());
}

/** What this machine, or its container, has free just now. */
export function availableBytes(): number {
  return process.platform === "darwin" ? machineBytes() : process.availableMemory();
}

/** Every limit on a node's memory: its GPU's, or its machine's and container's; and the user's. */
export function memoryPools(
  { instance, group }: Pick<Hello, "instance" | "group">,
  { device, gpu }: Pick<Choice, "device" | "gpu">,
  limitBytes: number | undefined,
  log: (message: string) => void,
): MemoryPool[] {
  const limit = (id: string): MemoryPool[] => (limitBytes === undefined ? [] : [{ id, bytes: limitBytes }]);
  const shared = limit(group?.id ?? instance);
  if (gpu && gpu.freeBytes > 0) {
    return [
      { id: `${machineId()} ${gpu.id}`, bytes: Math.max(0, gpu.freeBytes - GPU_CONTEXT_BYTES) },
      ...limit(instance),
    ];
  }
  // Apple's GPUs share the machine's memory, and so the user's limit, with the CPU.
  if (device.kind === "cpu" || process.platform === "darwin") return [...machinePools(), ...shared];
  // This GPU's memory is unknown, and may be the machine's too. If the user gave a limit, that alone counts.
  if (shared.length > 0) return shared;
  log(`the GPU's memory is unknown, so ${formatBytes(ASSUMED_GPU_BYTES)} is assumed; give it with --memory`);
  return [{ id: `${machineId()} gpu`, bytes: ASSUMED_GPU_BYTES }, ...machinePools()];
}
