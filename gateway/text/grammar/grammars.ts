import pLimit from "p-limit";
import { invalid, messageOf, RingletError } from "../../../shared/errors.js";
import { byteLevelSpelling } from "../../../shared/text/token-bytes.js";
import { WorkerCalls } from "../../../shared/worker-rpc.js";
import type { TextModel } from "../text-model.js";
import type { GrammarApi, GrammarSetup, GrammarSpec } from "./grammar-worker.js";

const MAX_WORKERS = 8;
const START_TIMEOUT_MS = 60_000;
const CALL_TIMEOUT_MS = 10_000;
const IDLE_TIMEOUT_MS = 60_000;

type Result<Name extends keyof GrammarApi> = Awaited<ReturnType<GrammarApi[Name]>>;

export class GrammarThread {
  key = "";
  users = 0;
  dead = false;
  compiled: Promise<void> = Promise.resolve();
  idleTimer: NodeJS.Timeout | undefined;
  private readonly calls: WorkerCalls<GrammarApi>;
  private readonly turn = pLimit(1);

  constructor(workerData: GrammarSetup) {
    // The engine prints warnings, some of which quote the schema.
    this.calls = new WorkerCalls(new URL("./grammar-worker.js", import.meta.url), {
      workerData,
      stdout: true,
      stderr: true,
    });
    for (const stream of [this.calls.worker.stdout, this.calls.worker.stderr]) stream.resume();
    this.call("ready").catch(() => {});
  }

  get busy(): boolean {
    return this.turn.activeCount > 0;
  }

  /** After any failure the module cannot be trusted, so the thread ends. */
  call<Name extends keyof GrammarApi>(method: Name, ...args: Parameters<GrammarApi[Name]>): Promise<Result<Name>> {
    const limitMs = method === "ready" ? START_TIMEOUT_MS : CALL_TIMEOUT_MS;
    return this.turn<[], Result<Name>>(async (): Promise<Result<Name>> => {
      let late = false;
      const timer = setTimeout(() => {
        late = true;
        this.end();
      }, limitMs);
      try {
        return await this.calls.call(method, ...args);
      } catch (error) {
        this.end();
        throw new RingletError(
          "failed",
          late
            ? `it took over ${limitMs / 1000} s`
            : messageOf(error)
                .replace(/^(Aborted.*|\d+)$/, "the grammar engine refused it")
                .slice(0, 300),
        );
      } finally {
        clearTimeout(timer);
      }
    });
  }

  end(): void {
    this.dead = true;
    clearTimeout(this.idleTimer);
    void this.calls.worker.terminate();
  }
}

export class Grammars {
  private threads: GrammarThread[] = [];
  private setup: GrammarSetup | undefined;

  constructor(private readonly model: TextModel) {}

  /** The thread keeps the grammar until `until` aborts. */
  async compile(spec: GrammarSpec, param: string, until: AbortSignal): Promise<GrammarThread> {
    until.throwIfAborted();
    const thread = this.threadFor(JSON.stringify(spec), spec);
    thread.users++;
    clearTimeout(thread.idleTimer);
    until.addEventListener("abort", () => {
      if (--thread.users === 0) thread.idleTimer = setTimeout(() => thread.end(), IDLE_TIMEOUT_MS).unref();
    });
    await thread.compiled.catch((error) => {
      throw invalid(`Invalid schema for '${param}': it could not be compiled (${messageOf(error)}).`, {
        param,
        code: "invalid_json_schema",
      });
    });
    return thread;
  }

  close(): void {
    for (const thread of this.threads) thread.end();
  }

  private threadFor(key: string, spec: GrammarSpec): GrammarThread {
    this.threads = this.threads.filter(({ dead }) => !dead);
    const same = this.threads.find((thread) => thread.key === key);
    if (same) return same;
    const thread = this.threads.find(({ users, busy }) => users === 0 && !busy) ?? this.startThread();
    thread.key = key;
    thread.compiled = thread.call("compile", spec);
    return thread;
  }

  private startThread(): GrammarThread {
    if (this.threads.length >= MAX_WORKERS) {
      const message = `The server is overloaded: ${MAX_WORKERS} other schemas are in use.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
    const { tokenizer, vocabulary, endTokens } = this.model;
    // The engine lets through raw control characters, which JSON forbids, and bytes that UTF-8 never has.
    const legal = (byte: number): boolean =>
      byte === 0x0a || (byte >= 0x20 && byte < 0xf5 && byte !== 0xc0 && byte !== 0xc1);
    const usable = (id: number): boolean => !tokenizer.isSpecial(id) && tokenizer.bytesOf(id).every(legal);
    this.setup ??= {
      pieces: Array.from({ length: vocabulary }, (_, id) =>
        usable(id) ? byteLevelSpelling(tokenizer.bytesOf(id)) : "",
      ),
      endTokens: [...endTokens],
    };
    this.threads.push(new GrammarThread(this.setup));
    return this.threads[this.threads.length - 1];
  }
}
