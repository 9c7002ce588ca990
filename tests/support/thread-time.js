import { existsSync, readFileSync } from "node:fs";

const SCHEDSTAT = "/proc/thread-self/schedstat";

/** This thread's processor time. Node.js 20 cannot tell it, so it comes from Linux, or else is the whole process's. */
export function threadMs() {
  if (!process.threadCpuUsage && existsSync(SCHEDSTAT))
    return Number(readFileSync(SCHEDSTAT, "utf8").split(" ")[0]) / 1e6;
  const { user, system } = process.threadCpuUsage?.() ?? process.cpuUsage();
  return (user + system) / 1000;
}
