// Typed calls into a child process, for work whose size a client chooses and that must be stoppable. A worker thread
// would not do: one that runs out of memory while it grows a large array aborts its whole process.
import { type ChildProcess, fork } from "node:child_process";
import { createContext, Script } from "node:vm";
import pLimit from "p-limit";
import { type ErrorKind, messageOf, RingletError } from "./errors.js";

export type Methods = Record<string, (...args: never[]) => unknown>;
type Call = { method: string; args: never[]; timeoutMs: number };
type Reply = { value: unknown } | { kind: ErrorKind; message: string; param?: string; code?: string };

/** The child's side. Once its parent is gone, it ends: at once if idle, otherwise when its call ends or times out. */
export function serveParent(methods: Methods): void {
  async function answer(method: string, args: never[]): Promise<Reply> {
    try {
      return { value: await methods[method](...args) };
    } catch (error) {
      const { kind, param, code } = error instanceof RingletError ? error : new RingletError("failed", "");
      return { kind, param, code, message: messageOf(error) };
    }
  }
  // A parent that was killed enforces no limit, and only a script's timeout can interrupt code that never yields.
  const context = createContext();
  const script = new Script("work()");
  process.on("message", ({ method, args, timeoutMs }: Call) => {
    context.work = () => answer(method, args);
    // The timeout's error is left uncaught, so that it ends the process.
    const reply: Promise<Reply> = script.runInContext(context, { timeout: timeoutMs });
    context.work = undefined;
    reply.then((value) => process.send?.(value));
  });
  // These reach the parent's whole group, and it still needs its children while it drains.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
}

export interface ProcessOptions<Api> {
  readonly script: URL;
  readonly heapMiB: number;
  readonly timeoutMs: (method: keyof Api) => number;
  readonly onEnd?: () => void;
}

/** Runs calls one at a time, and ends the process if one passes the limit of time or of memory. */
export class ProcessCalls<Api extends Methods> {
  alive = true;
  private readonly turn = pLimit(1);
  private child: ChildProcess | undefined;
  private pending: { resolve(value: unknown): void; reject(error: Error): void } | undefined;

  constructor(private readonly options: ProcessOptions<Api>) {}

  call<Name extends keyof Api>(method: Name, ...args: Parameters<Api[Name]>): Promise<Awaited<ReturnType<Api[Name]>>> {
    return this.turn(() => {
      const timeoutMs = this.options.timeoutMs(method);
      const timer = setTimeout(() => this.end(), timeoutMs);
      const reply = new Promise<Awaited<ReturnType<Api[Name]>>>((resolve, reject) => {
        this.pending = { resolve, reject };
        if (!this.alive) return this.end();
        this.child ??= this.start();
        this.child.send({ method, args, timeoutMs });
      });
      return reply.finally(() => clearTimeout(timer));
    });
  }

  end(): void {
    this.pending?.reject(new RingletError("failed", "a child process ended"));
    if (!this.alive) return;
    this.alive = false;
    this.child?.kill("SIGKILL");
    this.options.onEnd?.();
  }

  /** On the first call, so that a failure to start is that call's. */
  private start(): ChildProcess {
    const child = fork(this.options.script, {
      execArgv: [`--max-old-space-size=${this.options.heapMiB}`],
      serialization: "advanced",
      stdio: ["ignore", "ignore", "ignore", "ipc"],
    });
    child.on("message", (reply: Reply) => {
      if ("value" in reply) this.pending?.resolve(reply.value);
      else this.pending?.reject(new RingletError(reply.kind, reply.message, reply));
    });
    child.on("error", () => this.end());
    child.on("exit", () => this.end());
    return child;
  }
}
