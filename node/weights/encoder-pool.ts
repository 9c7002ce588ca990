// Rounding weights is most of the work of converting them, so it is spread over threads.
import { WorkerCalls } from "../worker-rpc.js";
import type { EncoderApi } from "./encoder-worker.js";
import { encodeRows, type RowBlock } from "./quantise.js";

const SCRIPT = new URL("./encoder-worker.js", import.meta.url);
/** The one thread that reads the checkpoint cannot feed more. */
const MAX_THREADS = 8;

/** Its threads start as they are needed, and end with the thread that made it. */
export class EncoderPool {
  readonly size: number;
  private readonly workers: { readonly calls: WorkerCalls<EncoderApi>; pending: number }[] = [];

  /** With one thread, the caller's own does the work. */
  constructor(threads: number) {
    this.size = Math.min(threads, MAX_THREADS);
  }

  async encode(block: RowBlock): Promise<void> {
    const { format } = block.slab;
    if (this.size === 1 || format === "vector" || format === "float") return encodeRows(block);
    if (this.workers.length < this.size && this.workers.every(({ pending }) => pending > 0)) {
      this.workers.push({ calls: WorkerCalls.thread(SCRIPT, {}), pending: 0 });
    }
    const worker = this.workers.reduce((a, b) => (b.pending < a.pending ? b : a));
    worker.pending++;
    await worker.calls.call("encodeRows", block).finally(() => worker.pending--);
  }
}
