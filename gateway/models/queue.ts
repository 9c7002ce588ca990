// One model's jobs. A sequence's tokens and events live here, above the replicas, so it can move from one to another,
// or wait while the model has none.
import { EventEmitter } from "node:events";
import { RingletError } from "../../shared/errors.js";
import { sum } from "../../shared/sum.js";
import { NO_ROOM_FOR_ADAPTER } from "../adapters/adapter-set.js";
import type { Deployment } from "../cluster/deployment.js";
import { Admission, Line, type Load } from "../engine/admission.js";
import { Engine, type EngineOptions } from "../engine/engine.js";
import type { Job, JobEvent, JobRunner } from "../engine/job.js";
import { emptyTally, type Request, Sequence, type Tally } from "../engine/sequence.js";
import { Prompt } from "../engine/tokens.js";
import type { Outage } from "../ring/outage.js";
import type { Ring } from "../ring/ring.js";
import { ContextOverflow } from "../text/context-overflow.js";
import { ContextPromise } from "./context-promise.js";
import { OutageWatch } from "./outage-watch.js";
import { chooseReplica } from "./routing.js";

const SMALLEST_JOB: Job = { prompt: [0], task: { type: "score", targets: [] } };

export interface QueueOptions extends EngineOptions {
  /** Jobs that may wait behind those running. */
  readonly maxQueued: number;
  /** How long jobs wait while no plan can be made. 0 fails them as soon as the last replica loses a node. */
  readonly recoveryTimeoutMs: number;
}

/** How long a job waited: from its submission to its first token, or from one step's tokens to the next's. */
interface QueueEvents {
  firstToken: [waitedMs: number];
  gap: [waitedMs: number];
}

function totalOf(loads: readonly Load[]): Load {
  const total = (field: keyof Load): number => sum(loads.map((load) => load[field]));
  return {
    running: total("running"),
    waiting: total("waiting"),
    pages: total("pages"),
    usedPages: total("usedPages"),
    cachedPages: total("cachedPages"),
  };
}

export class JobQueue extends EventEmitter<QueueEvents> implements JobRunner {
  readonly tally: Tally = emptyTally();
  readonly context: ContextPromise;
  private readonly line = new Line();
  private readonly engines: readonly Engine[];
  /** The sequences that no replica has. It has no pages, so none of them starts. */
  private readonly held = new Admission(this.line);
  private readonly sequences = new Set<Sequence>();
  /** Those that a replica has, or had before its epoch ended. They go on even while the model yields. */
  private readonly started = new Set<Sequence>();
  private readonly requests = new WeakMap<object, Request>();
  /** The owners that were admitted, and have more to submit. */
  private readonly expected = new Set<object>();
  /** The requests of which a replica took something while the model was not yielding. */
  private readonly begun = new WeakSet<Request>();
  private readonly outageWatch: OutageWatch;
  private nextId = 1;
  /** Whether the model is live or is being waited for. */
  private accepting = false;
  private closed = false;
  private draining: (() => void)[] | undefined;
  private releaseClaim: (() => void) | undefined;

  constructor(
    private readonly deployment: Deployment,
    private readonly options: QueueOptions,
  ) {
    super();
    this.outageWatch = new OutageWatch(deployment, options.clock, options.recoveryTimeoutMs, () => this.giveUp());
    this.context = new ContextPromise(deployment, options.clock, options.recoveryTimeoutMs, () => this.dispatch());
    this.engines = deployment.rings.map((ring) => new Engine(ring, this.line, options));
    for (const engine of this.engines) {
      engine.on("up", () => this.onUp());
      engine.on("interrupted", (sequences, outage) => this.onInterrupted(sequences, outage));
      engine.on("tokens", (sequence) => this.time(sequence));
      engine.on("ended", (sequence, error) => this.retire(sequence, error));
      engine.on("outgrown", (sequence) => this.onOutgrown(sequence, engine));
      engine.on("unmasked", (sequence) => this.engineOf(sequence)?.pumpSoon());
    }
    deployment.on("resumed", () => this.dispatch()).on("crowded", () => this.dispatch());
  }

  get load(): Load {
    return totalOf([this.held, ...this.engines].map(({ load }) => load));
  }

  /** Sequences that no replica has count as waiting for the first that has a plan. */
  loadOf(ring: Ring): Load {
    const { rings } = this.deployment;
    const { load } = this.engines[rings.indexOf(ring)];
    return ring === (rings.find(({ plan }) => plan) ?? rings[0]) ? totalOf([load, this.held.load]) : load;
  }

  get isDraining(): boolean {
    return this.draining !== undefined;
  }

  checkRoom(jobs: readonly Job[] = [SMALLEST_JOB], isExpected = false): void {
    if (this.closed || (this.draining && !isExpected))
      throw new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
    if (!this.accepting && !this.deployment.isComing) throw this.outage();
    const { maxQueued } = this.options;
    const open = this.deployment.usage.yielding ? [] : this.liveEngines();
    const queues: readonly (Engine | Admission)[] = open.length > 0 ? open : [this.held];
    if (this.sequences.size > 0 && !queues.some((queue) => queue.hasRoom(jobs, maxQueued))) {
      const message = `The server is overloaded: its queue of ${maxQueued} requests is full.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
  }

  expect(owner: object, until: AbortSignal): void {
    until.throwIfAborted();
    this.checkRoom([], this.expected.has(owner));
    this.expected.add(owner);
    this.releaseClaim ??= this.deployment.claim();
    until.addEventListener("abort", () => this.stopExpecting(owner));
  }

  submit(job: Job, signal: AbortSignal): AsyncIterable<JobEvent> {
    return this.submitAll([job], signal)[0];
  }

  submitAll(jobs: readonly Job[], signal: AbortSignal, owner: object = {}): AsyncIterable<JobEvent>[] {
    signal.throwIfAborted();
    const earlier = this.requests.get(owner);
    this.checkRoom(earlier ? [] : jobs, this.expected.has(owner));
    const request = earlier ?? { jobs: 0, running: 0, place: 0 };
    request.jobs += jobs.length;
    this.requests.set(owner, request);
    this.line.sendToBack(request);
    let prompt: Prompt | undefined;
    const sequences = jobs.map((job) => {
      if (!prompt || !job.follows) prompt = new Prompt(job.prompt, job.media, job.adapter);
      return new Sequence(this.nextId++, job, prompt, request, this.tally);
    });
    for (const sequence of sequences) this.start(sequence);
    if (this.expected.has(owner) && this.begun.has(request))
      for (const sequence of sequences) this.started.add(sequence);
    if (jobs.some(({ task }) => task.type !== "encode")) this.stopExpecting(owner);
    this.dispatch();
    return this.eventsOf(sequences, signal);
  }

  /** Refuses new jobs, and resolves when those admitted have ended. */
  drain(): Promise<void> {
    return new Promise((done) => {
      this.draining = [...(this.draining ?? []), done];
      if (this.sequences.size + this.expected.size === 0) done();
    });
  }

  close(): void {
    this.closed = true;
    this.draining ??= [];
    this.expected.clear();
    this.failAll(
      new RingletError("unavailable", "The server shut down before the reply was finished.", { code: "shutting_down" }),
    );
    this.releaseIfIdle();
    this.outageWatch.stop();
    this.context.stop();
    for (const engine of this.engines) engine.close();
  }

  private start(sequence: Sequence): void {
    if (sequence.job.task.type === "score" && !sequence.scoring) {
      sequence.events.end();
      return;
    }
    sequence.waitingSinceMs = this.options.clock.nowMs();
    this.sequences.add(sequence);
    this.held.add([sequence]);
    this.releaseClaim ??= this.deployment.claim();
  }

  private eventsOf(sequences: readonly Sequence[], signal: AbortSignal): AsyncIterable<JobEvent>[] {
    const cancel = (sequence: Sequence): void => this.retire(sequence, signal.reason);
    const cancelAll = (): void => sequences.forEach(cancel);
    signal.addEventListener("abort", cancelAll);
    let open = sequences.length;
    return sequences.map(async function* (sequence) {
      try {
        yield* sequence.events;
      } finally {
        cancel(sequence);
        if (--open === 0) signal.removeEventListener("abort", cancelAll);
      }
    });
  }

  private liveEngines(): Engine[] {
    return this.engines.filter(({ ring }) => ring.isLive);
  }

  private engineOf(sequence: Sequence): Engine | undefined {
    return this.engines.find((engine) => engine.has(sequence));
  }

  /** Gives the held sequences to replicas. The choices of one prompt go together, since they share its pages. */
  private dispatch(): void {
    const open = this.liveEngines();
    if (open.length > 0) {
      this.context.review();
      this.stopCulprits();
      const byPrompt = new Map<Prompt, Sequence[]>();
      for (const sequence of [...this.held.waiting].sort((a, b) => a.id - b.id)) {
        if (!this.deployment.usage.yielding) this.begun.add(sequence.request);
        else if (!this.started.has(sequence) && !this.mayBeAwaited(sequence)) continue;
        if (!open.some((engine) => engine.canRun(sequence))) {
          this.turnAway(sequence);
          continue;
        }
        this.held.remove(sequence);
        this.started.add(sequence);
        const { prompt } = sequence.tokens;
        byPrompt.set(prompt, [...(byPrompt.get(prompt) ?? []), sequence]);
      }
      for (const choices of byPrompt.values()) {
        const able = open.filter((engine) => choices.every((choice) => engine.canRun(choice)));
        chooseReplica(able, choices[0]).add(choices);
      }
      for (const { admission } of open) admission.admit();
    } else if (!this.closed) this.outageWatch.start();
    this.reportRunning();
  }

  /** For a sequence that no replica can run now. If none ever will, a reply that has begun ends as at any limit. */
  private turnAway(sequence: Sequence): void {
    const { tokens } = this.context;
    if (this.deployment.leavesOut(sequence.job.adapter)) {
      const message = `The ring cannot serve: ${NO_ROOM_FOR_ADAPTER}.`;
      this.retire(sequence, new RingletError("unavailable", message, { code: "model_unavailable" }));
    } else if (!sequence.fitsIn(tokens)) {
      this.retire(
        sequence,
        sequence.generated > 0 ? undefined : new ContextOverflow(tokens, sequence.tokens.length, 1),
      );
    }
  }

  private onOutgrown(sequence: Sequence, engine: Engine): void {
    engine.remove(sequence);
    sequence.rewind();
    this.held.add([sequence]);
    this.dispatch();
  }

  /** Whether some request is between two of its parts, and so keeps the model in memory with nothing running. */
  private get hasUnfinished(): boolean {
    return [...this.expected].some((owner) => {
      const request = this.requests.get(owner);
      return request !== undefined && this.begun.has(request);
    });
  }

  /** Requests share a picture's encoding, so one that keeps the model in memory may be waiting for another's tiles. */
  private mayBeAwaited({ job: { task } }: Sequence): boolean {
    return task.type === "encode" && task.pixels !== undefined && this.hasUnfinished;
  }

  private reportRunning(): void {
    this.deployment.setRunning(this.started.size > 0 || this.hasUnfinished);
  }

  private stopExpecting(owner: object): void {
    if (!this.expected.delete(owner)) return;
    this.reportRunning();
    this.releaseIfIdle();
  }

  /** Judged only when there is a ring to run on, since a dropped link and a dead node look alike at first. */
  private stopCulprits(): void {
    for (const { crashes, request } of this.held.waiting) {
      const { verdict } = crashes;
      if (!verdict) continue;
      const message = `This request brought the ring down ${verdict.crashes} times, also when it ran alone, so it was stopped. Last: ${verdict.reason}.`;
      const error = new RingletError("failed", message, { code: "request_crashed_node" });
      for (const sequence of this.sequences) if (sequence.request === request) this.retire(sequence, error);
    }
  }

  private retire(sequence: Sequence, error?: unknown): void {
    if (!this.sequences.delete(sequence)) return;
    (this.engineOf(sequence) ?? this.held).remove(sequence);
    this.started.delete(sequence);
    sequence.events.end(error);
    this.reportRunning();
    this.releaseIfIdle();
  }

  private releaseIfIdle(): void {
    if (this.sequences.size + this.expected.size > 0) return;
    this.releaseClaim?.();
    this.releaseClaim = undefined;
    for (const done of this.draining ?? []) done();
  }

  private failAll(error: RingletError): void {
    for (const sequence of this.sequences) this.retire(sequence, error);
  }

  private onUp(): void {
    this.outageWatch.stop();
    this.accepting = true;
    this.dispatch();
  }

  private onInterrupted(sequences: readonly Sequence[], outage: Outage): void {
    this.held.add(sequences);
    if (outage.fault && this.options.recoveryTimeoutMs === 0 && !this.deployment.isLive) this.giveUp();
    else this.dispatch();
  }

  private giveUp(): void {
    this.accepting = false;
    this.failAll(this.outage());
  }

  private outage(): RingletError {
    return new RingletError("unavailable", `The ring cannot serve: ${this.deployment.status.reason}.`, {
      code: "ring_unavailable",
    });
  }

  private time(sequence: Sequence): void {
    const nowMs = this.options.clock.nowMs();
    this.emit(sequence.generated === 0 ? "firstToken" : "gap", nowMs - sequence.waitingSinceMs);
    sequence.waitingSinceMs = nowMs;
  }
}
