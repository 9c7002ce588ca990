import pLimit from "p-limit";
import { WorkerCalls } from "../../../shared/worker-rpc.js";
import type { GrammarApi } from "./grammar-worker.js";

const START_TIMEOUT_MS = 60_000;
const CALL_TIMEOUT_MS = 10_000;
const HEAP_LIMIT_MIB = 256;

export const THREAD_LIMITS = `${CALL_TIMEOUT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;

type Result<Name extends keyof GrammarApi> = Awaited<ReturnType<GrammarApi[Name]>>;

/** A grammar worker that is ended if it passes a limit of time or memory. */
export class GrammarThread {
  private ended = false;
  private readonly turn = pLimit(1);
  private readonly calls = new WorkerCalls<GrammarApi>(new URL("./grammar-worker.js", import.meta.url), {
    resourceLimits: { maxOldGenerationSizeMb: HEAP_LIMIT_MIB },
  });

  constructor(onExit: () => void = () => {}) {
    this.calls.worker.on("exit", onExit);
  }

  get alive(): boolean {
    return !this.ended && this.calls.alive;
  }

  call<Name extends keyof GrammarApi>(method: Name, ...args: Parameters<GrammarApi[Name]>): Promise<Result<Name>> {
    const limitMs = method === "indexTokens" || method === "load" ? START_TIMEOUT_MS : CALL_TIMEOUT_MS;
    return this.turn<[], Result<Name>>(async (): Promise<Result<Name>> => {
      const timer = setTimeout(() => this.end(), limitMs);
      try {
        return await this.calls.call(method, ...args);
      } finally {
        clearTimeout(timer);
      }
    });
  }

  end(): void {
    this.ended = true;
    void this.calls.worker.terminate();
  }
}
