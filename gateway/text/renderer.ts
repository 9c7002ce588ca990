// Renders chats without holding the event loop. Some templates take time in the square of a chat's length.
import pLimit from "p-limit";
import { invalid } from "../../shared/errors.js";
import { sum } from "../../shared/sum.js";
import type { Chat, ChatTemplate } from "./chat-template.js";
import { ProcessCalls } from "./process-rpc.js";
import type { RenderApi } from "./render-worker.js";
import type { TextModel } from "./text-model.js";

/**
 * A chat within both of these is quick, so it is rendered at once and never waits for a long one. Its parts are its
 * messages, calls and tools.
 */
const SHORT_CHAT = { parts: 32, characters: 16_384 };
const TIME_LIMIT_MS = 60_000;
const HEAP_LIMIT_MIB = 512;
/** More than one, so that a chat which takes seconds does not hold up every other long chat. */
const MAX_WORKERS = 4;

type Worker = ProcessCalls<RenderApi>;
type Rendered = ReturnType<ChatTemplate["prompt"]>;

export class Renderer {
  private readonly slots = pLimit(MAX_WORKERS);
  private readonly workers = new Set<Worker>();
  /** The one worker that is kept between chats. */
  private idle: Worker | undefined;

  constructor(
    private readonly model: TextModel,
    private readonly template: ChatTemplate,
  ) {}

  async render(chat: Chat, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    // Quicker to send than a structured clone, and it measures the chat too.
    const json = JSON.stringify(chat);
    const parts = (chat.tools?.length ?? 0) + sum(chat.messages.map(({ calls }) => 1 + (calls?.length ?? 0)));
    if (parts <= SHORT_CHAT.parts && json.length <= SHORT_CHAT.characters)
      return this.template.prompt(chat, constrained);
    return this.slots(() => this.renderInWorker(json, constrained, signal));
  }

  close(): void {
    for (const worker of this.workers) worker.end();
  }

  private async renderInWorker(json: string, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    signal?.throwIfAborted();
    const worker = this.idle?.alive ? this.idle : this.startWorker();
    this.idle = undefined;
    // Ending its process is the only way to stop a template.
    const stop = (): void => worker.end();
    signal?.addEventListener("abort", stop);
    try {
      return await worker.call("prompt", json, constrained);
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
  }

  private keepOrEnd(worker: Worker): void {
    if (this.idle?.alive) worker.end();
    else this.idle = worker;
  }

  private startWorker(): Worker {
    const worker: Worker = new ProcessCalls({
      script: new URL("./render-worker.js", import.meta.url),
      heapMiB: HEAP_LIMIT_MIB,
      timeoutMs: () => TIME_LIMIT_MS,
      onEnd: () => this.workers.delete(worker),
    });
    this.workers.add(worker);
    const { chatTemplate, toolTemplate, specialTokens, tokenizer } = this.model;
    // Calls run in order, so if this one fails, the chat's own call says so.
    worker.call("load", { chatTemplate, toolTemplate, specialTokens }, tokenizer.shieldRules).catch(() => worker.end());
    return worker;
  }
}
