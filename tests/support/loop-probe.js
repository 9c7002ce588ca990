// Loaded into a gateway with --import. On SIGUSR2 it prints the longest turn of the event loop since the last time, and
// the peak memory. A turn is measured in the thread's own processor time, so a busy machine does not lengthen it.
import { isMainThread } from "node:worker_threads";
import { threadMs } from "./thread-time.js";

if (isMainThread) {
  let lastMs = threadMs();
  let longestMs = 0;
  let reports = 0;
  const tick = () => {
    const nowMs = threadMs();
    longestMs = Math.max(longestMs, nowMs - lastMs);
    lastMs = nowMs;
  };
  setInterval(tick, 2).unref();
  process.on("SIGUSR2", () => {
    tick();
    const peakMiB = Math.round(process.resourceUsage().maxRSS / 1024);
    console.error(`probe ${++reports}: ${Math.round(longestMs)} ms, ${peakMiB} MiB`);
    longestMs = 0;
  });
}
