// Renders every model's long chats without holding the event loop. Some templates take time in the square of a chat's
// length, and ending its process is the only way to stop one.
import { invalid } from "../../shared/errors.js";
import { ProcessPool } from "../../shared/process-pool.js";
import type { ProcessCalls } from "../../shared/process-rpc.js";
import type { Rendered } from "./chat-template.js";
import type { RenderApi, TemplateSource } from "./render-worker.js";

const TIME_LIMIT_MS = 60_000;
const HEAP_LIMIT_MIB = 512;
/** More than one, so that a chat which takes seconds does not hold up every other long chat. */
const MAX_WORKERS = 4;

export class RenderPool {
  private readonly loaded = new WeakMap<ProcessCalls<RenderApi>, TemplateSource>();
  private readonly pool = new ProcessPool<RenderApi>({
    script: new URL("./render-worker.js", import.meta.url),
    heapMiB: HEAP_LIMIT_MIB,
    timeoutMs: () => TIME_LIMIT_MS,
    maxWorkers: MAX_WORKERS,
    whenEnded(cause) {
      const limits = `${TIME_LIMIT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;
      const message = `The model's chat template could not render these messages within ${limits}; send fewer.`;
      return invalid(message, { param: "messages", cause });
    },
  });

  render(source: TemplateSource, chatJson: string, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    return this.pool.run((worker) => {
      if (this.loaded.get(worker) !== source) {
        this.loaded.set(worker, source);
        // Calls run in order, so if this one fails, the chat's own call says so.
        worker.call("load", source).catch(() => worker.end());
      }
      return worker.call("prompt", chatJson, constrained);
    }, signal);
  }

  /** Ends the processes that have this template loaded. */
  release(source: TemplateSource): void {
    this.pool.end((worker) => this.loaded.get(worker) === source);
  }
}
