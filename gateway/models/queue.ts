// One model's jobs. A sequence's tokens and events live here, above the replicas, so it can move from one to another,
// or wait while the model has none.
import { EventEmitter } from "node:events";
import { RingletError } from "../../shared/errors.js";
import { NO_ROOM_FOR_ADAPTER } from "../adapters/adapter-set.js";
import type { Deployment } from "../cluster/deployment.js";
import type { Load } from "../engine/admission.js";
import type { Engine, EngineOptions } from "../engine/engine.js";
import type { Job, JobEvent, JobRunner } from "../engine/job.js";
import { emptyTally, Sequence, type Tally } from "../engine/sequence.js";
import { Prompt } from "../engine/tokens.js";
import type { Outage } from "../ring/outage.js";
import type { Ring } from "../ring/ring.js";
import { shuttingDown } from "../shutting-down.js";
import { ContextOverflow } from "../text/context-overflow.js";
import { AdvertisedContext } from "./advertised-context.js";
import { Dispatcher } from "./dispatcher.js";
import { OutageWatch } from "./outage-watch.js";
import { Requests } from "./requests.js";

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

export class JobQueue extends EventEmitter<QueueEvents> implements JobRunner {
  readonly tally: Tally = emptyTally();
  readonly context: AdvertisedContext;
  private readonly requests = new Requests();
  private readonly dispatcher: Dispatcher;
  private readonly sequences = new Set<Sequence>();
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
    this.context = new AdvertisedContext(deployment, options.clock, options.recoveryTimeoutMs, () => this.dispatch());
    this.dispatcher = new Dispatcher(deployment, this.requests, options);
    for (const engine of this.dispatcher.engines) {
      engine.on("up", () => this.onUp());
      engine.on("interrupted", (sequences, outage) => this.onInterrupted(sequences, outage));
      engine.on("tokens", (sequence) => this.time(sequence));
      engine.on("ended", (sequence, error) => this.retire(sequence, error));
      engine.on("outgrown", (sequence) => this.onOutgrown(sequence, engine));
    }
    deployment.on("resumed", () => this.dispatch()).on("crowded", () => this.dispatch());
  }

  get load(): Load {
    return this.dispatcher.load;
  }

  loadOf(ring: Ring): Load {
    return this.dispatcher.loadOf(ring);
  }

  get isDraining(): boolean {
    return this.draining !== undefined;
  }

  checkRoom(jobs: readonly Job[] = [SMALLEST_JOB], isExpected = false): void {
    if (this.closed || (this.draining && !isExpected)) throw shuttingDown();
    if (!this.accepting && !this.deployment.isComing) throw this.outage();
    const { maxQueued } = this.options;
    if (this.sequences.size > 0 && !this.dispatcher.hasRoom(jobs, maxQueued)) {
      const message = `The server is overloaded: its queue of ${maxQueued} requests is full.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
  }

  expect(owner: object, until: AbortSignal): void {
    until.throwIfAborted();
    this.checkRoom([], this.requests.expected.has(owner));
    this.requests.expected.add(owner);
    this.releaseClaim ??= this.deployment.claim();
    until.addEventListener("abort", () => this.stopExpecting(owner));
  }

  submit(job: Job, signal: AbortSignal): AsyncIterable<JobEvent> {
    return this.submitAll([job], signal)[0];
  }

  submitAll(jobs: readonly Job[], signal: AbortSignal, owner: object = {}): AsyncIterable<JobEvent>[] {
    signal.throwIfAborted();
    this.checkRoom(this.requests.has(owner) ? [] : jobs, this.requests.expected.has(owner));
    const request = this.requests.addJobs(owner, jobs.length);
    let prompt: Prompt | undefined;
    const sequences = jobs.map((job) => {
      if (!prompt || !job.follows) prompt = new Prompt(job.prompt, job.media, job.adapter);
      return new Sequence(this.nextId++, job, prompt, request, this.tally);
    });
    for (const sequence of sequences) this.start(sequence);
    if (this.requests.isMidway(owner)) this.dispatcher.markStarted(sequences);
    if (jobs.some(({ task }) => task.type !== "encode")) this.stopExpecting(owner);
    this.dispatch();
    return this.eventsOf(sequences, signal);
  }

  /** Refuses new jobs, and resolves when those admitted have ended. */
  drain(): Promise<void> {
    return new Promise((done) => {
      this.draining = [...(this.draining ?? []), done];
      if (this.sequences.size + this.requests.expected.size === 0) done();
    });
  }

  close(): void {
    this.closed = true;
    this.draining ??= [];
    this.requests.expected.clear();
    this.failAll(
      new RingletError("unavailable", "The server shut down before the reply was finished.", { code: "shutting_down" }),
    );
    this.releaseIfIdle();
    this.outageWatch.stop();
    this.context.stop();
    for (const engine of this.dispatcher.engines) engine.close();
  }

  private start(sequence: Sequence): void {
    if (sequence.job.task.type === "score" && !sequence.scoring) {
      sequence.events.end();
      return;
    }
    sequence.waitingSinceMs = this.options.clock.nowMs();
    this.sequences.add(sequence);
    this.dispatcher.hold([sequence]);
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

  private dispatch(): void {
    if (this.dispatcher.isLive) {
      this.context.review();
      this.stopCulprits();
      this.dispatcher.dispatch((sequence) => this.turnAway(sequence));
    } else if (!this.closed) this.outageWatch.start();
    this.reportRunning();
  }

  /** Ends a sequence that no replica can run now, if none ever will. A reply that has begun ends without an error. */
  private turnAway(sequence: Sequence): void {
    const { tokens } = this.context;
    if (this.deployment.adapters.leavesOut(sequence.job.adapter)) {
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
    this.dispatcher.takeBack(sequence, engine);
    this.dispatch();
  }

  private reportRunning(): void {
    this.deployment.setRunning(this.dispatcher.isRunning);
  }

  private stopExpecting(owner: object): void {
    if (!this.requests.expected.delete(owner)) return;
    this.reportRunning();
    this.releaseIfIdle();
  }

  /** Fails requests that keep crashing the ring. It must be live again, as a lost link first looks like a crash. */
  private stopCulprits(): void {
    for (const { crashes, request } of this.dispatcher.heldSequences) {
      const { verdict } = crashes;
      if (!verdict) continue;
      const message = `This request brought the ring down ${verdict.crashes} times, also when it ran alone, so it was stopped. Last: ${verdict.reason}.`;
      const error = new RingletError("failed", message, { code: "request_crashed_node" });
      for (const sequence of this.sequences) if (sequence.request === request) this.retire(sequence, error);
    }
  }

  private retire(sequence: Sequence, error?: unknown): void {
    if (!this.sequences.delete(sequence)) return;
    this.dispatcher.remove(sequence);
    sequence.events.end(error);
    this.reportRunning();
    this.releaseIfIdle();
  }

  private releaseIfIdle(): void {
    if (this.sequences.size + this.requests.expected.size > 0) return;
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
    this.dispatcher.hold(sequences);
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
