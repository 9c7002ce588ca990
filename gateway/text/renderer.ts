// Renders chats without holding the event loop. Some templates take time in the square of a chat's length.
import pLimit from "p-limit";
import { invalid } from "../../shared/errors.js";
import { WorkerCalls } from "../../shared/worker-rpc.js";
import type { Chat, ChatTemplate } from "./chat-template.js";
import type { RenderApi, RenderSetup } from "./render-worker.js";
import type { TextModel } from "./text-model.js";

/** A chat within both of these takes a few milliseconds, so it is rendered at once and never waits for a long one. */
const SHORT_CHAT = { messages: 32, characters: 16_384 };
const TIME_LIMIT_MS = 60_000;
const HEAP_LIMIT_MIB = 512;
/** More than one, so that a chat which takes seconds does not hold up every other long chat. */
const MAX_THREADS = 4;

type Thread = WorkerCalls<RenderApi>;
type Rendered = ReturnType<ChatTemplate["prompt"]>;

export class Renderer {
  private readonly slots = pLimit(MAX_THREADS);
  private readonly threads = new Set<Thread>();
  /** The one thread that is kept between chats. */
  private idle: Thread | undefined;

  constructor(
    private readonly model: TextModel,
    private readonly template: ChatTemplate,
  ) {}

  async render(chat: Chat, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    // Quicker than a structured clone, and it measures the chat too.
    const json = JSON.stringify(chat);
    if (chat.messages.length <= SHORT_CHAT.messages && json.length <= SHORT_CHAT.characters)
      return this.template.prompt(chat, constrained);
    return this.slots(() => this.renderInWorker(json, constrained, signal));
  }

  close(): void {
    for (const thread of this.threads) this.end(thread);
  }

  private async renderInWorker(json: string, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    signal?.throwIfAborted();
    const thread = this.idle?.alive ? this.idle : this.startThread();
    this.idle = undefined;
    // Ending its thread is the only way to stop a template.
    const stop = (): void => this.end(thread);
    const timer = setTimeout(stop, TIME_LIMIT_MS);
    signal?.addEventListener("abort", stop);
    try {
      return await thread.call("prompt", json, constrained);
    } catch (error) {
      signal?.throwIfAborted();
      if (thread.alive) throw error;
      const limits = `${TIME_LIMIT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;
      const message = `The model's chat template could not render these messages within ${limits}; send fewer.`;
      throw invalid(message, { param: "messages", cause: error });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", stop);
      if (this.idle || !thread.alive) this.end(thread);
      else if (this.threads.has(thread)) this.idle = thread;
    }
  }

  private end(thread: Thread): void {
    this.threads.delete(thread);
    void thread.worker.terminate();
  }

  private startThread(): Thread {
    const { chatTemplate, toolTemplate, specialTokens, tokenizer } = this.model;
    const workerData: RenderSetup = { chatTemplate, toolTemplate, specialTokens, shieldRules: tokenizer.shieldRules };
    const thread: Thread = new WorkerCalls(new URL("./render-worker.js", import.meta.url), {
      workerData,
      resourceLimits: { maxOldGenerationSizeMb: HEAP_LIMIT_MIB },
    });
    this.threads.add(thread);
    return thread;
  }
}
