// The node's handle on one stage's worker.
import type { Socket } from "node:net";
import { setFlagsFromString } from "node:v8";
import pLimit from "p-limit";
import { CPU, type Device, STEP_LIMITS } from "../../shared/devices.js";
import type { StepSequence } from "../../shared/generated/node_service.js";
import { isTile } from "../../shared/wire/pass.js";
import type { RunnerSettings } from "../backends/backend.js";
import { WorkerCalls } from "../worker-rpc.js";
import type { GroupSetup } from "./group-member.js";
import type { DirectChunk } from "./layer-runner.js";
import type { StepOutput } from "./step-output.js";
import { type Extent, START_LIMIT_MS, type TimeLimits, type Watchdog } from "./watchdog.js";
import type { GroupNotice, WorkerApi } from "./worker-main.js";

const SCRIPT = new URL("./worker-main.js", import.meta.url);
/** V8's young generation is three of these. */
const SEMI_SPACE_MIB = 2;
/** The heap is small, and the collector's own threads would wait for cores that the step's threads hold. */
const V8_FLAGS = ["--expose-gc", "--single-threaded-gc", `--max-semi-space-size=${SEMI_SPACE_MIB}`];
/** Every step reads all the weights, and with small pages much of that time goes on looking up their addresses. */
const HUGE_PAGES = "glibc.malloc.hugetlb=1";

/**
 * A worker is a process, because the C allocator keeps most of what a thread frees, and because WebGPU must not be used
 * by two threads at once. CUDA has neither problem, and each process would cost it a context of hundreds of MB.
 */
export function runsInThread({ kind }: Device): boolean {
  return kind === "cuda";
}

/** A worker in a group sends heartbeats, each with the times of the runs that it has followed. */
type Calls = WorkerCalls<WorkerApi, GroupNotice, number[]>;

function start(inThread: boolean): Calls {
  // ONNX Runtime reads this from its process's environment, before it loads. A thread cannot set it.
  process.env.ORT_DISABLE_TELEMETRY = "1";
  if (!inThread) {
    const env = { GLIBC_TUNABLES: HUGE_PAGES, ...process.env };
    return WorkerCalls.process(SCRIPT, V8_FLAGS, env);
  }
  setFlagsFromString("--expose-gc");
  return WorkerCalls.thread(SCRIPT, { resourceLimits: { maxYoungGenerationSizeMb: 3 * SEMI_SPACE_MIB } });
}

export class StageWorker {
  private readonly calls: Calls;
  /** Calls wait here, so that each is timed from when it starts. */
  private readonly turn = pLimit(1);
  private limits: TimeLimits | undefined;
  private restartWatch: (() => void) | undefined;

  constructor(
    private readonly watchdog: Watchdog,
    private readonly inThread = false,
  ) {
    this.calls = start(inThread);
  }

  get alive(): boolean {
    return this.calls.alive;
  }

  get rssBytes(): number {
    return this.calls.rssBytes;
  }

  measureCpuFlops(threads: number): Promise<number> {
    return this.watched("starting", START_LIMIT_MS, () => this.calls.call("measureFlops", { device: CPU, threads }));
  }

  /** `flops` is the device's speed, from which runs get their time limits. */
  async load(settings: RunnerSettings, flops: number): Promise<void> {
    this.limits = this.watchdog.limitsFor(settings, flops);
    await this.watched("loading", this.limits.loadMs, () => this.calls.call("load", settings));
  }

  unload(): Promise<void> {
    return this.watched("unloading", START_LIMIT_MS, () => this.calls.call("unload"));
  }

  runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const extents = sequences.map(({ position, tokens, pass }) => ({
      position,
      tokens: tokens.length,
      tile: isTile(pass),
    }));
    return this.watched("a step", this.runLimitMs(extents), () => this.calls.call("runStep", sequences, hidden));
  }

  runDirect(chunk: DirectChunk, tokens: number): Promise<Float32Array> {
    const limitMs = this.runLimitMs([{ position: chunk.position, tokens }]);
    return this.watched("a direct call", limitMs, () => this.calls.call("runDirect", chunk));
  }

  /** `onRun` hears how long each run that it has followed took. */
  joinGroup(setup: GroupSetup, onRun: (ms: number) => void): void {
    this.calls.onNotice = (runsMs) => {
      this.restartWatch?.();
      for (const ms of runsMs) onRun(ms);
    };
    this.calls.notify({ kind: "join", setup });
  }

  acceptMember(rank: number, socket: Socket): void {
    this.calls.notify({ kind: "accept", rank }, socket);
  }

  /** For a member that is not its group's first. It lasts until the worker leaves the group, or a run fails. */
  follow(): Promise<never> {
    // A beat comes between any two segments, and none takes as long as a whole chunk does.
    const limitMs = this.runLimitMs([{ position: 0, tokens: STEP_LIMITS.cpu.stepTokens }]);
    return this.watched("a step", limitMs, () => this.calls.call("follow"));
  }

  /** Fails any call that is waiting for another member. */
  leaveGroup(): void {
    this.calls.notify({ kind: "leave" });
  }

  /** Resolves once its memory is free. */
  async end(): Promise<void> {
    if (this.inThread) {
      // Ending a thread during a call would abort the node, so its call is waited for, and a hung one is left alone.
      if (!this.watchdog.healthy) return;
      await this.unload().catch(() => {});
    }
    await this.calls.end();
  }

  private runLimitMs(extents: readonly Extent[]): number {
    return this.limits?.runMs(extents) ?? START_LIMIT_MS;
  }

  private watched<T>(what: string, limitMs: number, action: () => Promise<T>): Promise<T> {
    return this.turn(() =>
      this.watchdog.watch(what, limitMs, (restart) => {
        this.restartWatch = restart;
        return action();
      }),
    );
  }
}
