// Renders every model's long chats without holding the event loop. Some templates take time in the square of a chat's
// length.
import pLimit from "p-limit";
import { invalid } from "../../shared/errors.js";
import type { Rendered } from "./chat-template.js";
import { ProcessCalls } from "./process-rpc.js";
import type { RenderApi, TemplateSource } from "./render-worker.js";

const TIME_LIMIT_MS = 60_000;
const HEAP_LIMIT_MIB = 512;
/** More than one, so that a chat which takes seconds does not hold up every other long chat. */
const MAX_WORKERS = 4;
const IDLE_TIMEOUT_MS = 60_000;

type Worker = ProcessCalls<RenderApi>;

export class RenderPool {
  private readonly slots = pLimit(MAX_WORKERS);
  /** Each living worker, and the template that it has loaded. */
  private readonly workers = new Map<Worker, TemplateSource>();
  /** The one worker that is kept between chats. */
  private idle: Worker | undefined;
  private idleTimer: NodeJS.Timeout | undefined;

  render(source: TemplateSource, chatJson: string, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    return this.slots(async () => {
      signal?.throwIfAborted();
      const worker = this.workerFor(source);
      // Ending its process is the only way to stop a template.
      const stop = (): void => worker.end();
      signal?.addEventListener("abort", stop);
      try {
        return await worker.call("prompt", chatJson, constrained);
      } catch (error) {
        signal?.throwIfAborted();
        if (worker.alive) throw error;
        const limits = `${TIME_LIMIT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;
        const message = `The model's chat template could not render these messages within ${limits}; send fewer.`;
        throw invalid(message, { param: "messages", cause: error });
      } finally {
        signal?.removeEventListener("abort", stop);
        this.keepOrEnd(worker);
      }
    });
  }

  /** Ends the processes that have this template loaded. */
  release(source: TemplateSource): void {
    for (const [worker, loaded] of this.workers) if (loaded === source) worker.end();
  }

  private workerFor(source: TemplateSource): Worker {
    const worker = this.idle?.alive ? this.idle : this.startWorker();
    this.idle = undefined;
    clearTimeout(this.idleTimer);
    if (this.workers.get(worker) === source) return worker;
    this.workers.set(worker, source);
    // Calls run in order, so if this one fails, the chat's own call says so.
    worker.call("load", source).catch(() => worker.end());
    return worker;
  }

  private keepOrEnd(worker: Worker): void {
    if (this.idle?.alive) {
      worker.end();
      return;
    }
    this.idle = worker;
    clearTimeout(this.idleTimer);
    this.idleTimer = setTimeout(() => worker.end(), IDLE_TIMEOUT_MS).unref();
  }

  private startWorker(): Worker {
    const worker: Worker = new ProcessCalls({
      script: new URL("./render-worker.js", import.meta.url),
      heapMiB: HEAP_LIMIT_MIB,
      timeoutMs: () => TIME_LIMIT_MS,
      onEnd: () => this.workers.delete(worker),
    });
    return worker;
  }
}
