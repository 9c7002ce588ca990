// Typed calls into a worker thread. The worker runs them one at a time, in order.
import { parentPort, Worker, type WorkerOptions } from "node:worker_threads";
import { type ErrorKind, messageOf, RingletError } from "../shared/errors.js";

type Methods = Record<string, (...args: never[]) => unknown>;

interface Call {
  readonly method: string;
  readonly args: never[];
}

type Reply = { value: unknown } | { kind: ErrorKind; message: string };

export function serveCalls(methods: Methods): void {
  let last = Promise.resolve();
  parentPort?.on("message", ({ method, args }: Call) => {
    last = last.then(async () => {
      let reply: Reply;
      try {
        reply = { value: await methods[method](...args) };
      } catch (error) {
        reply = { kind: error instanceof RingletError ? error.kind : "failed", message: messageOf(error) };
      }
      parentPort?.postMessage(reply);
    });
  });
}

export class WorkerCalls<Api extends Methods> {
  readonly worker: Worker;
  private readonly pending: { resolve(value: unknown): void; reject(error: unknown): void }[] = [];
  private death: RingletError | undefined;

  constructor(script: URL, options: WorkerOptions) {
    // A library's caller may run with flags, such as --input-type, that a worker cannot start under.
    const worker = new Worker(script, { ...options, execArgv: [] });
    this.worker = worker;
    worker.on("message", (reply: Reply) => {
      const call = this.pending.shift();
      if ("value" in reply) call?.resolve(reply.value);
      else call?.reject(new RingletError(reply.kind, reply.message));
    });
    worker.on("error", (error) => this.die(messageOf(error)));
    worker.on("exit", () => this.die("its thread ended"));
  }

  call<Name extends keyof Api & string>(
    method: Name,
    ...args: Parameters<Api[Name]>
  ): Promise<Awaited<ReturnType<Api[Name]>>> {
    return new Promise((resolve, reject) => {
      if (this.death) return reject(this.death);
      this.worker.postMessage({ method, args });
      this.pending.push({ resolve, reject });
    });
  }

  private die(reason: string): void {
    this.death ??= new RingletError("failed", `a worker failed: ${reason}`);
    for (const call of this.pending.splice(0)) call.reject(this.death);
  }
}
