// The servers under test, and what they cost.
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { sum } from "../shared/sum.js";
import { type TopologyView, topologyView } from "../shared/topology-view.js";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CACHE = join(ROOT, ".cache");
export const CLI = join(ROOT, "dist/cli/main.js");
const CLOCK_TICKS_PER_SECOND = 100;

export interface Usage {
  readonly cpuSeconds: number;
  readonly rssBytes: number;
  /** What the system cannot take back by dropping a file's pages. */
  readonly anonymousBytes: number;
  /** The kernel's own record, so no spike can fall between two samples. Of several processes, their peaks' sum. */
  readonly peakBytes: number;
}

function usageOf(pid: number): Usage {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").map(Number);
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const bytes = (field: string): number => 1024 * Number.parseInt(status.split(`${field}:`)[1], 10);
  return {
    cpuSeconds: (fields[11] + fields[12]) / CLOCK_TICKS_PER_SECOND,
    rssBytes: bytes("VmRSS"),
    anonymousBytes: bytes("RssAnon"),
    peakBytes: bytes("VmHWM"),
  };
}

export function totalUsage(parts: readonly Usage[]): Usage {
  const total = (field: keyof Usage): number => sum(parts.map((part) => part[field]));
  return {
    cpuSeconds: total("cpuSeconds"),
    rssBytes: total("rssBytes"),
    anonymousBytes: total("anonymousBytes"),
    peakBytes: total("peakBytes"),
  };
}

const running = new Set<Server>();
process.on("exit", () => {
  for (const server of running) server.child.kill("SIGKILL");
});

export class Server {
  readonly child: ChildProcess;
  private output = "";

  /** `program` is a script for Node.js, or an executable. */
  constructor(program: string, args: readonly (string | number)[], env?: NodeJS.ProcessEnv) {
    const [command, ...first] = program.endsWith(".js") ? [process.execPath, program] : [program];
    this.child = spawn(command, [...first, ...args.map(String)], { env, stdio: ["ignore", "pipe", "pipe"] });
    for (const stream of [this.child.stdout, this.child.stderr]) stream?.on("data", (data) => (this.output += data));
    running.add(this);
  }

  get ended(): boolean {
    return this.child.exitCode !== null || this.child.signalCode !== null;
  }

  /** Waits for `pattern` in the output, and returns its first group. */
  async printed(pattern: RegExp): Promise<string> {
    for (; !this.ended; await sleep(20)) {
      const match = pattern.exec(this.output);
      if (match) return match[1];
    }
    throw new Error(`a server ended early:\n${this.output}`);
  }

  /** Its own process first, then each child together with that one's descendants. Read from /proc, so empty elsewhere. */
  usage(): Usage[] {
    return this.processes().map((pids) => totalUsage(pids.map(usageOf)));
  }

  /** Makes each peak start again from the present size. */
  resetPeaks(): void {
    for (const pid of this.processes().flat()) writeFileSync(`/proc/${pid}/clear_refs`, "5");
  }

  private processes(): number[][] {
    const { pid } = this.child;
    if (process.platform !== "linux" || pid === undefined) return [];
    const lines = execFileSync("ps", ["-A", "-o", "pid=,ppid="], { encoding: "utf8" }).trim().split("\n");
    const all = lines.map((line) => line.trim().split(/\s+/).map(Number));
    const childrenOf = (parent: number): number[] => all.filter(([, ppid]) => ppid === parent).map(([child]) => child);
    const treeOf = (root: number): number[] => [root, ...childrenOf(root).flatMap(treeOf)];
    return [[pid], ...childrenOf(pid).map(treeOf)];
  }

  async stop(): Promise<void> {
    if (!running.delete(this) || this.ended) return;
    this.child.kill("SIGKILL");
    await once(this.child, "close");
  }
}

export function ringlet(...args: (string | number)[]): Server {
  return new Server(CLI, args);
}

export interface Contender {
  readonly name: string;
  /** An OpenAI base URL. */
  readonly url: string;
  readonly model?: string;
  readonly server?: Server;
}

export async function contender(name: string, server: Server): Promise<Contender & { readonly server: Server }> {
  return { name, server, url: await server.printed(/Ready at (http:\S+\/v1)/) };
}

/** `cli` is the entry point of some build of Ringlet. */
export function serveWith(
  cli: string,
  name: string,
  model: string,
  ...flags: (string | number)[]
): ReturnType<typeof contender> {
  const args = ["serve", model, "--port", 0, "--cache-dir", CACHE, "--device", "cpu", "--no-prefetch", ...flags];
  return contender(name, new Server(cli, args));
}

export function serve(name: string, model: string, ...flags: (string | number)[]): ReturnType<typeof contender> {
  return serveWith(CLI, name, model, ...flags);
}

export async function topologyAt(url: string): Promise<TopologyView> {
  return topologyView.parse(await (await fetch(`${url}/topology`)).json());
}
