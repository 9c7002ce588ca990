// Rounding weights is most of the work of converting them, so it is spread over threads.
import pLimit, { type LimitFunction } from "p-limit";
import { WorkerCalls } from "../worker-rpc.js";
import { encodeRows, type RowBlock } from "./quantise.js";
import type { QuantiserApi } from "./quantiser-worker.js";

const SCRIPT = new URL("./quantiser-worker.js", import.meta.url);
/** The one thread that reads the checkpoint cannot feed more. */
const MAX_THREADS = 8;

/** Its threads start as they are needed, and end with the thread that made it. */
export class QuantiserPool {
  private readonly turns: LimitFunction;
  private readonly idle: WorkerCalls<QuantiserApi>[] = [];
  private readonly spareBuffers: SharedArrayBuffer[] = [];

  /** With one thread, the caller's own does the work. */
  constructor(threads: number) {
    this.turns = pLimit(Math.min(threads, MAX_THREADS));
  }

  /** Lends memory that threads share. It is reused, because a collection would be slow to free it. */
  async withBuffer(bytes: number, use: (buffer: SharedArrayBuffer) => Promise<void>): Promise<void> {
    const spares = this.spareBuffers.sort((a, b) => a.byteLength - b.byteLength);
    const at = spares.findIndex(({ byteLength }) => byteLength >= bytes);
    const buffer = at >= 0 ? spares.splice(at, 1)[0] : new SharedArrayBuffer(bytes);
    await use(buffer);
    spares.push(buffer);
  }

  /** Resolves as soon as the block's values have been taken, so that the caller can read the next. */
  async start(block: RowBlock): Promise<{ readonly done: Promise<void> }> {
    const { slab, values } = block;
    if (this.turns.concurrency === 1 || slab.format === "vector" || slab.format === "float") {
      encodeRows(block);
      return { done: Promise.resolve() };
    }
    return new Promise((resolve, reject) => {
      const done = this.turns(() =>
        this.withBuffer(values.byteLength, async (buffer) => {
          const shared = new Float32Array(buffer, 0, values.length);
          shared.set(values);
          resolve({ done });
          const worker = this.idle.pop() ?? WorkerCalls.thread<QuantiserApi>(SCRIPT, {});
          await worker.call("encodeRows", { ...block, values: shared });
          this.idle.push(worker);
        }),
      );
      done.catch(reject);
    });
  }
}
