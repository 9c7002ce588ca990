// Runs jobs on the ring: schedule a step, send it, commit its result. When an epoch ends, it replays.

import { EventEmitter } from "node:events";
import { traitsOf } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { oneLine } from "../../shared/format.js";
import type { StepResult } from "../../shared/generated/node_service.js";
import { MAX_LOGIT_ROWS, MAX_STEP_TOKENS } from "../../shared/step-limits.js";
import { answers } from "../../shared/wire/step.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { Coordinator } from "../cluster/cluster.js";
import type { Outage } from "../ring/outage.js";
import type { Plan } from "../ring/plan.js";
import { Admission, type Load } from "./admission.js";
import { exposuresTo } from "./crash-record.js";
import { PromptPacer } from "./prompt-pacer.js";
import { type Batch, NO_RING, Scheduler, type SchedulerOptions } from "./scheduler.js";
import { type Job, type JobEvent, type Request, Sequence, type Tally } from "./sequence.js";
import { Prompt } from "./tokens.js";

/** Scheduling and encoding steps gives the event loop back after this long. */
const MAX_PUMP_MS = 20;
const SMALLEST_JOB: Job = { prompt: [0] };
/** Loading after a loss may mean downloading, so it is given longer than waiting for a node is. */
const MAX_RELOAD_MS = 600_000;
const OUTAGE_TICK_MS = 250;

export interface EngineOptions extends SchedulerOptions {
  readonly clock: Clock;
  readonly vocabulary: number;
  /** Default: what suits the plan. */
  readonly chunkTokens?: number;
  /** Jobs that may wait behind those running. */
  readonly maxQueued: number;
  /** How long jobs wait while no plan can be made. 0 fails them as soon as a node is lost. */
  readonly recoveryTimeoutMs: number;
}

/** A GPU needs long chunks to be busy. On CPUs short ones cost little, and fill a pipeline sooner. */
function chunkTokensFor({ stages }: Plan): number {
  if (stages.every(({ node }) => traitsOf(node.device).kernels === "gpu")) return MAX_STEP_TOKENS - MAX_LOGIT_ROWS;
  return stages.length === 1 ? 128 : 64;
}

/** How long a job waited: from its submission to its first token, or from one step's tokens to the next's. */
interface EngineEvents {
  firstToken: [waitedMs: number];
  gap: [waitedMs: number];
}

export class Engine extends EventEmitter<EngineEvents> {
  readonly tally: Tally = {
    promptTokens: 0,
    generatedTokens: 0,
    cachedTokens: 0,
    draftedTokens: 0,
    acceptedDraftTokens: 0,
  };
  private readonly admission = new Admission();
  private readonly scheduler: Scheduler;
  private readonly pacer: PromptPacer;
  private readonly sequences = new Map<number, Sequence>();
  private readonly requests = new WeakMap<object, Request>();
  private inFlight: Batch[] = [];
  /** When the oldest step in flight began to have the ring's time. */
  private oldestSinceMs = 0;
  /** Time spent in `pump` since it last ran in a turn of the event loop of its own. */
  private pumpedMs = 0;
  private nextId = 1;
  /** Whether the ring is live or is being waited for. */
  private accepting = false;
  private draining: { readonly done: () => void } | undefined;
  private cancelOutage: CancelTimer | undefined;
  private cancelPump: CancelTimer | undefined;

  constructor(
    private readonly ring: Coordinator,
    private readonly options: EngineOptions,
  ) {
    super();
    this.scheduler = new Scheduler(this.admission, options);
    this.pacer = new PromptPacer(options.clock, () => this.pump());
    ring.on("live", (plan) => this.onLive(plan));
    ring.on("down", (outage) => this.onDown(outage));
    ring.on("result", (result) => this.onResult(result));
  }

  get load(): Load {
    return this.admission.load;
  }

  get isDraining(): boolean {
    return this.draining !== undefined;
  }

  /** Throws unless `jobs` more could be submitted now. */
  checkRoom(jobs: readonly Job[] = [SMALLEST_JOB]): void {
    if (this.draining) throw new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
    if (!this.accepting) throw this.outage();
    const { maxQueued } = this.options;
    if (this.sequences.size > 0 && !this.admission.hasRoom(jobs, maxQueued)) {
      const message = `The server is overloaded: its queue of ${maxQueued} requests is full.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
  }

  submit(job: Job, signal: AbortSignal): AsyncIterable<JobEvent> {
    return this.submitAll([job], signal)[0];
  }

  /**
   * Admits all of the jobs or throws. Aborting the signal, or leaving a job's loop, frees what it holds. Later jobs of
   * the same `owner`, such as retries, take the place of earlier ones: they share its claim and its place in the queue.
   */
  submitAll(jobs: readonly Job[], signal: AbortSignal, owner: object = {}): AsyncIterable<JobEvent>[] {
    signal.throwIfAborted();
    const earlier = this.requests.get(owner);
    this.checkRoom(earlier ? [] : jobs);
    const request = earlier ?? { jobs: 0, running: 0, place: 0 };
    request.jobs += jobs.length;
    this.requests.set(owner, request);
    let prompt: Prompt | undefined;
    const sequences = jobs.map((job) => {
      if (!prompt || !job.follows) prompt = new Prompt(job.prompt);
      return new Sequence(this.nextId++, job, prompt, request, this.tally);
    });
    this.admission.add(request, sequences);
    for (const sequence of sequences) this.start(sequence);
    this.admission.admit();
    return this.eventsOf(sequences, signal);
  }

  private start(sequence: Sequence): void {
    sequence.waitingSinceMs = this.options.clock.nowMs();
    this.sequences.set(sequence.id, sequence);
    this.ring.setBusy(true);
    this.pumpSoon();
    if (!sequence.job.generate && !sequence.scoring) this.retire(sequence);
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

  /** Refuses new jobs, and resolves when those admitted have ended. */
  drain(): Promise<void> {
    return new Promise((done) => {
      this.draining = { done };
      if (this.sequences.size === 0) done();
    });
  }

  close(): void {
    this.draining ??= { done: () => {} };
    this.failAll(
      new RingletError("unavailable", "The server shut down before the reply was finished.", { code: "shutting_down" }),
    );
    this.cancelOutage?.();
    this.cancelPump?.();
    this.pacer.reset(0);
  }

  private outage(): RingletError {
    return new RingletError("unavailable", `The ring cannot serve: ${this.ring.status.reason}.`, {
      code: "ring_unavailable",
    });
  }

  private retire(sequence: Sequence, error?: unknown): void {
    if (!this.sequences.delete(sequence.id)) return;
    this.admission.remove(sequence);
    sequence.events.end(error);
    if (this.sequences.size > 0) {
      this.pumpSoon();
      return;
    }
    this.ring.setBusy(false);
    this.draining?.done();
  }

  private failAll(error: RingletError): void {
    for (const sequence of this.sequences.values()) this.retire(sequence, error);
  }

  /** Deferred, so that jobs which arrive together share a step. */
  private pumpSoon(): void {
    this.cancelPump ??= this.options.clock.after(0, () => {
      this.cancelPump = undefined;
      this.pumpedMs = 0;
      this.pump();
    });
  }

  private pump(): void {
    const { clock } = this.options;
    while (this.inFlight.length < this.scheduler.capacity.depth) {
      if (this.pumpedMs > MAX_PUMP_MS) {
        this.pumpSoon();
        return;
      }
      const startedMs = clock.nowMs();
      const batch = this.scheduler.schedule(this.pacer.resting);
      if (batch.sequences.length > 0) this.send(batch);
      this.pumpedMs += clock.nowMs() - startedMs;
      if (batch.sequences.length === 0) return;
    }
  }

  private send(batch: Batch): void {
    if (this.inFlight.push(batch) === 1) this.oldestSinceMs = this.options.clock.nowMs();
    if (batch.delaysStreams) this.pacer.sent();
    this.ring.send(batch.sequences);
  }

  private onLive(plan: Plan): void {
    const { pages, pageTokens, stages } = plan;
    this.cancelOutage?.();
    this.accepting = true;
    this.stopCulprits();
    this.pacer.reset(stages.length);
    this.scheduler.reset({
      pages,
      pageTokens,
      depth: stages.length,
      chunkTokens: this.options.chunkTokens ?? chunkTokensFor(plan),
    });
    this.pump();
  }

  /** Judged only when the ring is back, since a dropped link and a dead node look alike at first. */
  private stopCulprits(): void {
    for (const { crashes, request } of this.sequences.values()) {
      const { verdict } = crashes;
      if (!verdict) continue;
      const message = `This request brought the ring down ${verdict.crashes} times, also when it ran alone, so it was stopped. Last: ${verdict.reason}.`;
      const error = new RingletError("failed", message, { code: "request_crashed_node" });
      for (const sequence of this.sequences.values()) if (sequence.request === request) this.retire(sequence, error);
    }
  }

  private onDown(outage: Outage): void {
    const sent = outage.fault ? this.inFlight.flatMap((batch) => batch.sequences) : [];
    for (const [id, exposure] of exposuresTo(outage, sent)) this.sequences.get(id)?.crashes.add(exposure);
    this.inFlight = [];
    this.scheduler.reset(NO_RING);
    if (outage.fault && this.options.recoveryTimeoutMs === 0) this.giveUp();
    else this.watchOutage(0, 0);
  }

  private watchOutage(totalMs: number, waitingMs: number): void {
    this.cancelOutage = this.options.clock.after(OUTAGE_TICK_MS, () => {
      const waitedMs = waitingMs + (this.ring.status.state === "waiting" ? OUTAGE_TICK_MS : 0);
      const timeoutMs = this.options.recoveryTimeoutMs;
      if (waitedMs > timeoutMs || totalMs > timeoutMs + MAX_RELOAD_MS) this.giveUp();
      else this.watchOutage(totalMs + OUTAGE_TICK_MS, waitedMs);
    });
  }

  private giveUp(): void {
    this.accepting = false;
    this.failAll(this.outage());
  }

  private onResult({ sequences: results }: StepResult): void {
    const { sequences: sent, delaysStreams } = this.inFlight[0];
    if (!answers(results, sent, this.options.vocabulary)) {
      this.ring.reject("its result does not answer the step that was sent");
      return;
    }
    this.inFlight.shift();
    const nowMs = this.options.clock.nowMs();
    if (delaysStreams) this.pacer.returned(nowMs - this.oldestSinceMs);
    this.oldestSinceMs = nowMs;
    for (const [index, result] of results.entries()) {
      const sequence = this.sequences.get(result.id);
      if (sequence?.generation !== result.generation) continue;
      if (result.failure) {
        const message = `The model failed on this request: ${oneLine(result.failure.slice(0, 200))}.`;
        this.retire(sequence, new RingletError("failed", message, { code: "non_finite_output" }));
        continue;
      }
      if (result.tokens.length > 0) this.time(sequence);
      const complete = sequence.accept(sent[index], result);
      this.admission.share(sequence);
      if (complete) this.retire(sequence);
      else this.goOn(sequence, result.tokens);
    }
    this.pump();
  }

  private time(sequence: Sequence): void {
    const nowMs = this.options.clock.nowMs();
    this.emit(sequence.generated === 0 ? "firstToken" : "gap", nowMs - sequence.waitingSinceMs);
    sequence.waitingSinceMs = nowMs;
  }

  /** A constrained sequence sits out until its next mask is known; the others do not wait for it. */
  private goOn(sequence: Sequence, [token]: readonly number[]): void {
    this.admission.grow(sequence);
    const constraint = sequence.job.generate?.constraint;
    if (!constraint || token === undefined) return;
    sequence.allowed = undefined;
    constraint.after(token).then(
      (allowed) => {
        sequence.allowed = allowed;
        this.pumpSoon();
      },
      (error) => this.retire(sequence, error),
    );
  }
}
