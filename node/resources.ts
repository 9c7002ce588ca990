// What this machine, or the container round this process, lets a node use.
import { readFileSync } from "node:fs";
import { availableParallelism, freemem, hostname, totalmem } from "node:os";
import type { MemoryPool } from "../shared/generated/ring_service.js";

function readOr(path: string, fallback: string): string {
  try {
    return readFileSync(path, "utf8").trim();
  } catch {
    return fallback;
  }
}

/** Equal in every container on one Linux host. */
export function machineId(): string {
  return readOr("/proc/sys/kernel/random/boot_id", hostname());
}

export function usableCores(): number {
  const [quota, period] = readOr("/sys/fs/cgroup/cpu.max", "max").split(" ").map(Number);
  return Math.min(availableParallelism(), quota > 0 ? Math.ceil(quota / period) : Infinity);
}

/** Every limit on this node's memory: the machine's, its container's, and the user's. */
export function memoryPools(instance: string, limitBytes: number | undefined): MemoryPool[] {
  // macOS counts its file cache as used, so its free figure says little.
  const machineBytes = process.platform === "darwin" ? 0.7 * totalmem() : freemem() + process.memoryUsage.rss();
  const pools = [{ id: machineId(), bytes: Math.floor(machineBytes) }];
  const containerBytes = process.constrainedMemory();
  if (containerBytes > 0 && containerBytes < totalmem()) {
    pools.push({
      id: `${machineId()} ${hostname()} ${readOr("/proc/self/cgroup", "")}`.slice(0, 512),
      bytes: containerBytes,
    });
  }
  if (limitBytes !== undefined) pools.push({ id: instance, bytes: limitBytes });
  return pools;
}
