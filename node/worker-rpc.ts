// Typed calls into a worker, which is a thread or a child process. It runs them one at a time, in order.
// A worker that is a process can also send and receive notices, which do not wait behind calls.
// Unlike shared/process-rpc.ts, it sets no limit on time or memory: a node has its Watchdog and its plan for those.
import { type ChildProcess, fork } from "node:child_process";
import type { Socket } from "node:net";
import { parentPort, Worker, type WorkerOptions } from "node:worker_threads";
import { type ErrorKind, messageOf, RingletError } from "../shared/errors.js";
import type { Methods } from "../shared/process-rpc.js";

interface Call {
  readonly method: string;
  readonly args: never[];
}

interface Noticed<Notice> {
  readonly notice: Notice;
}

type Outcome = { value: unknown } | { kind: ErrorKind; message: string };

/** Asking the system takes a tenth of a millisecond, which is too much to add to every decode step. */
const RSS_MAX_AGE_MS = 250;
let rss = { bytes: 0, readMs: -Infinity };

function recentRssBytes(): number {
  const nowMs = performance.now();
  if (nowMs - rss.readMs > RSS_MAX_AGE_MS) rss = { bytes: process.memoryUsage.rss(), readMs: nowMs };
  return rss.bytes;
}

function endWithParent(): void {
  process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
  // These reach the parent's whole group, and it still needs its workers while it leaves the ring.
  for (const signal of ["SIGINT", "SIGTERM", "SIGBREAK"]) process.on(signal, () => {});
}

export function notifyParent(notice: unknown): void {
  process.send?.({ notice, rssBytes: recentRssBytes() }, undefined, undefined, () => {});
}

/** The worker's side. */
export function serveCalls<Notice>(methods: Methods, onNotice?: (notice: Notice, socket?: Socket) => void): void {
  async function answer({ method, args }: Call): Promise<void> {
    let outcome: Outcome;
    try {
      outcome = { value: await methods[method](...args) };
    } catch (error) {
      outcome = { kind: error instanceof RingletError ? error.kind : "failed", message: messageOf(error) };
    }
    if (parentPort) parentPort.postMessage({ ...outcome, rssBytes: 0 });
    // Sending fails only if the parent is gone, and then this process is about to end.
    else process.send?.({ ...outcome, rssBytes: recentRssBytes() }, undefined, undefined, () => {});
  }
  let last = Promise.resolve();
  function enqueue(call: Call): void {
    last = last.then(() => answer(call));
  }
  if (parentPort) parentPort.on("message", enqueue);
  else {
    process.on("message", (message: Call | Noticed<Notice>, socket?: Socket) =>
      "notice" in message ? onNotice?.(message.notice, socket) : enqueue(message),
    );
    endWithParent();
  }
}

export class WorkerCalls<Api extends Methods, Notice = never, Report = never> {
  onNotice: ((notice: Report) => void) | undefined;
  /** A process's resident memory at about its last reply. A thread's is part of its parent's, and is 0 here. */
  rssBytes = 0;
  private readonly pending: { resolve(value: unknown): void; reject(error: unknown): void }[] = [];
  private readonly ended: Promise<void>;
  private death: RingletError | undefined;

  static thread<Api extends Methods, Notice = never, Report = never>(
    script: URL,
    options: WorkerOptions,
  ): WorkerCalls<Api, Notice, Report> {
    // A library's caller may run with flags, such as --input-type, that a worker cannot start under.
    return new WorkerCalls(new Worker(script, { ...options, execArgv: [] }));
  }

  static process<Api extends Methods, Notice = never, Report = never>(
    script: URL,
    execArgv: string[],
    env = process.env,
  ): WorkerCalls<Api, Notice, Report> {
    return new WorkerCalls(
      fork(script, { execArgv, env, serialization: "advanced", stdio: ["ignore", "ignore", "inherit", "ipc"] }),
    );
  }

  private constructor(private readonly worker: Worker | ChildProcess) {
    const events: NodeJS.EventEmitter = worker;
    events.on("message", (reply: (Outcome | Noticed<Report>) & { rssBytes: number }) => {
      this.rssBytes = reply.rssBytes;
      if ("notice" in reply) return this.onNotice?.(reply.notice);
      const call = this.pending.shift();
      if ("value" in reply) call?.resolve(reply.value);
      else call?.reject(new RingletError(reply.kind, reply.message));
    });
    events.on("error", (error) => this.die(messageOf(error)));
    this.ended = new Promise((resolve) => {
      // A process that could not start closes without exiting.
      events.once(worker instanceof Worker ? "exit" : "close", (code, signal) => {
        this.die(`it ended with ${signal ?? `exit code ${code}`}`);
        resolve();
      });
    });
  }

  get alive(): boolean {
    return !this.death;
  }

  call<Name extends keyof Api & string>(
    method: Name,
    ...args: Parameters<Api[Name]>
  ): Promise<Awaited<ReturnType<Api[Name]>>> {
    return new Promise((resolve, reject) => {
      if (this.death) return reject(this.death);
      if (this.worker instanceof Worker) this.worker.postMessage({ method, args });
      // If the process has just ended, how it ended says more than the failure to write does.
      else this.worker.send({ method, args }, () => {});
      this.pending.push({ resolve, reject });
    });
  }

  /** `socket` becomes the worker's. */
  notify(notice: Notice, socket?: Socket): void {
    if (this.worker instanceof Worker) throw new Error("a worker that is a thread takes no notices");
    this.worker.send({ notice }, socket, (error) => error && socket?.destroy());
  }

  /** Interrupts any call, and resolves once the worker is gone. */
  end(): Promise<void> {
    if (this.worker instanceof Worker) void this.worker.terminate();
    else this.worker.kill("SIGKILL");
    return this.ended;
  }

  private die(reason: string): void {
    this.death ??= new RingletError("failed", `a worker failed: ${reason}`);
    for (const call of this.pending.splice(0)) call.reject(this.death);
  }
}
