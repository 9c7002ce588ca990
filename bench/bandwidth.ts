// How fast this machine's threads can read memory: the ceiling on decoding, which reads every weight for each token.
import { once } from "node:events";
import { isMainThread, parentPort, Worker } from "node:worker_threads";
import { MIB } from "../shared/format.js";
import { sum } from "../shared/sum.js";
import { median } from "./stats.js";

const BUFFER_BYTES = 512 * MIB;
const PASSES = 15;

/** Bytes a second. */
export async function measureBandwidth(threads: number): Promise<number> {
  const workers = Array.from({ length: threads }, () => new Worker(new URL(import.meta.url)));
  return sum(await Promise.all(workers.map(async (worker) => (await once(worker, "message"))[0])));
}

if (!isMainThread) {
  const buffer = Buffer.alloc(BUFFER_BYTES, 1);
  // Searching for a byte that is not there is the C library's vectorised read.
  const rates = Array.from({ length: PASSES }, () => {
    const startedMs = performance.now();
    buffer.indexOf(2);
    return (1000 * BUFFER_BYTES) / (performance.now() - startedMs);
  });
  parentPort?.postMessage(median(rates));
}
