import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import type { RingNodeOptions } from "../node/cluster/ring-node.js";

const FIRST_RESTART_MS = 250;
const MAX_RESTART_MS = 30_000;
/** A node that lived this long has its earlier crashes forgiven. */
const STEADY_AFTER_MS = 60_000;

/** Sent over the process's own channel, so that keys appear in no command line. */
export type LocalNodeOptions = Omit<RingNodeOptions, "log" | "onDevice" | "narrate" | "onDead">;
export type LocalNodeMessage = { readonly log: string; readonly trouble: boolean } | { readonly fatal: string };

export interface LocalNodeEvents {
  readonly onLog: (name: string, message: string, trouble: boolean) => void;
  /** The node will be started again unless `close` is called. */
  readonly onExit: (name: string, reason: string) => void;
}

/** Node processes on this machine, restarted when they die. They end when this process does, however it ends. */
export class LocalNodes {
  private readonly children = new Set<ChildProcess>();
  private readonly timers = new Set<NodeJS.Timeout>();
  private closed = false;

  constructor(
    nodes: readonly LocalNodeOptions[],
    private readonly events: LocalNodeEvents,
  ) {
    for (const options of nodes) this.start(options, FIRST_RESTART_MS);
  }

  private start(options: LocalNodeOptions, restartMs: number): void {
    const startedMs = performance.now();
    const child = fork(new URL("./node-process.js", import.meta.url), [options.name], {
      execArgv: [],
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    });
    let fatal: string | undefined;
    this.children.add(child);
    child.on("message", (message: LocalNodeMessage) => {
      if ("fatal" in message) fatal = message.fatal;
      else this.events.onLog(options.name, message.log, message.trouble);
    });
    child.on("error", (error) => (fatal ??= error.message));
    child.on("close", (code, signal) => {
      this.children.delete(child);
      if (!this.closed)
        this.events.onExit(options.name, fatal ?? (signal ? `killed by ${signal}` : `exit code ${code}`));
      if (this.closed) return;
      const delayMs = performance.now() - startedMs > STEADY_AFTER_MS ? FIRST_RESTART_MS : restartMs;
      const timer = setTimeout(() => {
        this.timers.delete(timer);
        this.start(options, Math.min(MAX_RESTART_MS, 2 * delayMs));
      }, delayMs);
      this.timers.add(timer);
    });
    child.send(options);
  }

  /** A node holds nothing that needs saving: cache files are written atomically. */
  async close(): Promise<void> {
    this.closed = true;
    for (const timer of this.timers) clearTimeout(timer);
    const ended = [...this.children].map((child) => once(child, "close"));
    for (const child of this.children) child.kill("SIGKILL");
    await Promise.allSettled(ended);
  }
}
