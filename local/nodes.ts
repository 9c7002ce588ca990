import { type ChildProcess, fork } from "node:child_process";
import type { RingNodeOptions } from "../node/cluster/ring-node.js";

const FIRST_RESTART_MS = 250;
const MAX_RESTART_MS = 30_000;
/** A node that lived this long has its earlier crashes forgiven. */
const STEADY_AFTER_MS = 60_000;

/** Sent over the process's own channel, so that keys appear in no command line. */
export type LocalNodeOptions = Omit<RingNodeOptions, "log" | "onDevice" | "narrate" | "onDead"> & {
  /** How long the node goes on serving after a SIGTERM of its own, which a signal to the whole process group gives it. */
  readonly drainTimeoutMs: number;
};
export type LocalNodeOrder = { readonly start: LocalNodeOptions } | { readonly leaveWithinMs: number };
export type LocalNodeMessage =
  | { readonly log: string; readonly trouble: boolean }
  | { readonly narration: string }
  /** `refused`: it could not start or join as it was set up. */
  | { readonly fatal: string; readonly refused: boolean };

/** Only a node's first process is `refused`. A later one that cannot start has `died`, as its device may yet return. */
export type Ending = "left" | "refused" | "died";

export interface LocalNodeEvents {
  readonly onLog: (name: string, message: string, trouble: boolean) => void;
  /** Hears of routine events, such as joining and taking layers. */
  readonly onNarration?: (name: string, message: string) => void;
  /** Returns whether to start the node again. */
  readonly onExit: (name: string, reason: string, ending: Ending) => boolean;
}

/** Node processes on this machine, restarted when they die. They end when this process does, however it ends. */
export class LocalNodes {
  /** Resolves once no node is running, or waiting to be started again. */
  readonly ended: Promise<void>;
  private readonly children = new Set<ChildProcess>();
  private readonly timers = new Set<NodeJS.Timeout>();
  private markEnded = (): void => {};
  private closed = false;

  constructor(
    nodes: readonly LocalNodeOptions[],
    private readonly events: LocalNodeEvents,
  ) {
    this.ended = new Promise((resolve) => (this.markEnded = resolve));
    for (const options of nodes) this.start(options);
  }

  /** Asks every node to leave its ring, and starts none again. */
  leave(timeoutMs: number): void {
    this.stopRestarting();
    const order: LocalNodeOrder = { leaveWithinMs: timeoutMs };
    for (const child of this.children) child.send(order);
  }

  /** A node holds nothing that needs saving: cache files are written atomically. */
  close(): Promise<void> {
    this.stopRestarting();
    for (const child of this.children) child.kill("SIGKILL");
    return this.ended;
  }

  /** `waitedMs` is how long it waited to be started again, if it has run before. */
  private start(options: LocalNodeOptions, waitedMs?: number): void {
    const { name } = options;
    const startedMs = performance.now();
    const child = fork(new URL("./node-process.js", import.meta.url), [name], {
      execArgv: [],
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    });
    let fatal: string | undefined;
    let refused = false;
    this.children.add(child);
    child.on("message", (message: LocalNodeMessage) => {
      if ("fatal" in message) ({ fatal, refused } = message);
      else if ("narration" in message) this.events.onNarration?.(name, message.narration);
      else this.events.onLog(name, message.log, message.trouble);
    });
    child.on("error", (error) => (fatal ??= error.message));
    child.on("close", (code, signal) => {
      this.children.delete(child);
      const reason = fatal ?? (signal ? `killed by ${signal}` : `exit code ${code}`);
      const failure = refused && waitedMs === undefined ? "refused" : "died";
      const again = !this.closed && this.events.onExit(name, reason, code === 0 ? "left" : failure);
      const wasSteady = waitedMs === undefined || performance.now() - startedMs > STEADY_AFTER_MS;
      if (again && !this.closed)
        this.restart(options, wasSteady ? FIRST_RESTART_MS : Math.min(MAX_RESTART_MS, 2 * waitedMs));
      this.checkEnded();
    });
    const order: LocalNodeOrder = { start: options };
    child.send(order);
  }

  private restart(options: LocalNodeOptions, delayMs: number): void {
    const timer = setTimeout(() => {
      this.timers.delete(timer);
      // Its device may be why it ended, so that is checked again.
      this.start({ ...options, choice: undefined }, delayMs);
    }, delayMs);
    this.timers.add(timer);
  }

  private stopRestarting(): void {
    this.closed = true;
    for (const timer of this.timers) clearTimeout(timer);
    this.timers.clear();
    this.checkEnded();
  }

  private checkEnded(): void {
    if (this.children.size === 0 && this.timers.size === 0) this.markEnded();
  }
}
