// Keeps a model's tokenizer on a thread of its own. The library builds one only synchronously, which would stall every
// other model's streams, and it frees one only when it is collected or its thread ends.
import { Worker } from "node:worker_threads";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import type { TokenizerCalls, Vocabulary } from "../../shared/text/build-tokenizer.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import type { TokenizerCall, TokenizerMessage } from "./tokenizer-worker.js";

export class TokenizerThread {
  private readonly worker: Worker;
  private readonly vocabulary: Promise<Vocabulary>;
  private readonly pending = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private nextCall = 0;
  private ended: RingletError | undefined;

  /** `json` is the text of tokenizer.json. */
  constructor(json: string) {
    // A library's caller may run with flags, such as --input-type, that a worker cannot start under.
    this.worker = new Worker(new URL("./tokenizer-worker.js", import.meta.url), { workerData: json, execArgv: [] });
    this.vocabulary = new Promise((resolve, reject) => {
      this.worker.on("message", (message: TokenizerMessage) => {
        if ("vocabulary" in message) return resolve(message.vocabulary);
        const call = this.pending.get(message.call);
        this.pending.delete(message.call);
        if ("result" in message) call?.resolve(message.result);
        else call?.reject(new Error(message.error));
      });
      this.worker.on("error", (error) => reject(invalid(messageOf(error))));
      this.worker.on("exit", () => {
        this.ended = new RingletError("unavailable", "The model's tokenizer has been closed.");
        reject(this.ended);
        for (const call of this.pending.values()) call.reject(this.ended);
      });
    });
    // The thread may be closed before anyone has asked for its tokenizer.
    this.vocabulary.catch(() => {});
  }

  async tokenizer(): Promise<Tokenizer> {
    const vocabulary = await this.vocabulary;
    return new Tokenizer({
      vocabulary,
      encode: (...args) => this.call("encode", args),
      encodeBatch: (...args) => this.call("encodeBatch", args),
      locate: (...args) => this.call("locate", args),
      frame: (...args) => this.call("frame", args),
      join: (...args) => this.call("join", args),
    });
  }

  async close(): Promise<void> {
    await this.worker.terminate();
  }

  private call<Method extends keyof TokenizerCalls>(
    method: Method,
    args: Parameters<TokenizerCalls[Method]>,
  ): Promise<Awaited<ReturnType<TokenizerCalls[Method]>>> {
    return new Promise((resolve, reject) => {
      if (this.ended) return reject(this.ended);
      const message: TokenizerCall = { call: this.nextCall++, method, args };
      this.pending.set(message.call, { resolve, reject });
      this.worker.postMessage(message);
    });
  }
}
