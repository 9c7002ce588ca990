// A client chooses how much work a grammar is, so it runs where it can be stopped and thrown away. A worker thread
// would not do: one that runs out of memory while it grows a large array aborts the whole gateway.
import { type ChildProcess, fork } from "node:child_process";
import pLimit from "p-limit";
import { RingletError } from "../../../shared/errors.js";
import type { GrammarApi, GrammarReply } from "./grammar-worker.js";

const START_TIMEOUT_MS = 60_000;
const CALL_TIMEOUT_MS = 10_000;
const HEAP_LIMIT_MIB = 256;

export const PROCESS_LIMITS = `${CALL_TIMEOUT_MS / 1000} s and ${HEAP_LIMIT_MIB} MiB`;

type Result<Name extends keyof GrammarApi> = ReturnType<GrammarApi[Name]>;

/** Runs calls one at a time, and is ended if one passes the limit of time or of memory. */
export class GrammarProcess {
  alive = true;
  private readonly turn = pLimit(1);
  private child: ChildProcess | undefined;
  private pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined;

  constructor(private readonly onEnd: () => void = () => {}) {}

  /** On the first call, so that a failure to start is that call's. */
  private start(): ChildProcess {
    const child = fork(new URL("./grammar-worker.js", import.meta.url), {
      execArgv: [`--max-old-space-size=${HEAP_LIMIT_MIB}`],
      serialization: "advanced",
      stdio: ["ignore", "ignore", "ignore", "ipc"],
    });
    child.on("message", (reply: GrammarReply) => {
      if ("value" in reply) this.pending?.resolve(reply.value);
      else this.pending?.reject(new RingletError(reply.kind, reply.message, reply));
    });
    child.on("error", () => this.end());
    child.on("exit", () => this.end());
    return child;
  }

  call<Name extends keyof GrammarApi>(method: Name, ...args: Parameters<GrammarApi[Name]>): Promise<Result<Name>> {
    const limitMs = method === "indexTokens" || method === "load" ? START_TIMEOUT_MS : CALL_TIMEOUT_MS;
    return this.turn(() => {
      const timer = setTimeout(() => this.end(), limitMs);
      const reply = new Promise<Result<Name>>((resolve, reject) => {
        this.pending = { resolve, reject };
        if (!this.alive) return this.end();
        this.child ??= this.start();
        this.child.send({ method, args });
      });
      return reply.finally(() => clearTimeout(timer));
    });
  }

  end(): void {
    this.pending?.reject(new RingletError("failed", "a grammar's process ended"));
    if (!this.alive) return;
    this.alive = false;
    this.child?.kill("SIGKILL");
    this.onEnd();
  }
}
