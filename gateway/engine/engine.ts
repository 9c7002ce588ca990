// Runs jobs on the ring: schedule a step, send it, commit its result. When an epoch ends, it replays.

import { EventEmitter } from "node:events";
import type { CancelTimer, Clock } from "../../shared/clock.js";
import { traitsOf } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { oneLine } from "../../shared/format.js";
import type { SequenceResult, Step, StepResult, StepSequence } from "../../shared/generated/node_service.js";
import { MAX_LOGIT_ROWS, MAX_STEP_TOKENS } from "../../shared/step-limits.js";
import type { Coordinator } from "../ring/coordinator.js";
import type { Plan } from "../ring/plan.js";
import { type Load, NO_RING, Scheduler, type SchedulerOptions } from "./scheduler.js";
import { type Job, type JobEvent, Sequence, type Tally } from "./sequence.js";

/** The first crash may be anyone's doing; the next two came while the sequence ran alone. */
const MAX_CRASHES = 3;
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
  private readonly scheduler: Scheduler;
  private readonly sequences = new Map<number, Sequence>();
  private inFlight: Step[] = [];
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
    this.scheduler = new Scheduler(options);
    ring.on("live", (plan) => this.onLive(plan));
    ring.on("down", ({ fault, reason }) => this.onDown(fault, reason));
    ring.on("result", (result) => this.onResult(result));
  }

  get load(): Load {
    return this.scheduler.load;
  }

  get isDraining(): boolean {
    return this.draining !== undefined;
  }

  /** Throws unless `jobs` more could be submitted now. */
  checkRoom(jobs = 1): void {
    if (this.draining) throw new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
    if (!this.accepting) throw this.outage();
    if (this.scheduler.load.waiting + jobs > this.options.maxQueued && this.sequences.size > 0) {
      const message = `The server is overloaded: its queue of ${this.options.maxQueued} requests is full.`;
      throw new RingletError("unavailable", message, { code: "overloaded" });
    }
  }

  submit(job: Job, signal: AbortSignal): AsyncIterable<JobEvent> {
    return this.submitAll([job], signal)[0];
  }

  /** Admits all of the jobs or throws. Aborting the signal, or leaving a job's loop, frees what it holds. */
  submitAll(jobs: readonly Job[], signal: AbortSignal): AsyncIterable<JobEvent>[] {
    signal.throwIfAborted();
    this.checkRoom(jobs.length);
    let leader: Sequence | undefined;
    return jobs.map((job) => {
      const sequence = new Sequence(this.nextId++, job, this.tally, job.follows ? leader : undefined);
      if (!job.follows) leader = sequence;
      return this.start(sequence, signal);
    });
  }

  private start(sequence: Sequence, signal: AbortSignal): AsyncIterable<JobEvent> {
    sequence.waitingSinceMs = this.options.clock.nowMs();
    this.sequences.set(sequence.id, sequence);
    this.scheduler.add(sequence);
    this.ring.setBusy(true);
    this.pumpSoon();
    if (!sequence.job.generate && !sequence.scoring) this.retire(sequence);

    const cancel = (): void => this.retire(sequence, signal.reason);
    signal.addEventListener("abort", cancel);
    return (async function* () {
      try {
        yield* sequence.events;
      } finally {
        signal.removeEventListener("abort", cancel);
        cancel();
      }
    })();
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
  }

  private outage(): RingletError {
    return new RingletError("unavailable", `The ring cannot serve: ${this.ring.status.reason}.`, {
      code: "ring_unavailable",
    });
  }

  private retire(sequence: Sequence, error?: unknown): void {
    if (!this.sequences.delete(sequence.id)) return;
    this.scheduler.remove(sequence);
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
      this.pump();
    });
  }

  private pump(): void {
    while (this.inFlight.length < this.scheduler.capacity.depth) {
      const sequences = this.scheduler.schedule();
      if (sequences.length === 0) return;
      this.inFlight.push(this.ring.send(sequences));
    }
  }

  private onLive(plan: Plan): void {
    const { pages, pageTokens, stages } = plan;
    this.cancelOutage?.();
    this.accepting = true;
    this.scheduler.reset({
      pages,
      pageTokens,
      depth: stages.length,
      chunkTokens: this.options.chunkTokens ?? chunkTokensFor(plan),
    });
    this.pump();
  }

  private onDown(fault: boolean, reason: string): void {
    const exposed = new Set(fault ? this.inFlight.flatMap((step) => step.sequences.map(({ id }) => id)) : []);
    this.inFlight = [];
    this.scheduler.reset(NO_RING);
    for (const sequence of [...exposed].flatMap((id) => this.sequences.get(id) ?? [])) {
      if (++sequence.crashes < MAX_CRASHES) continue;
      const message = `This request brought the ring down ${MAX_CRASHES} times, also when it ran alone, so it was stopped. Last: ${reason}.`;
      this.retire(sequence, new RingletError("failed", message, { code: "request_crashed_node" }));
    }
    if (fault && this.options.recoveryTimeoutMs === 0) this.giveUp();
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
    const sent = this.inFlight[0].sequences;
    if (results.length !== sent.length || !results.every((result, index) => this.answers(result, sent[index]))) {
      this.ring.reject("its result does not answer the step that was sent");
      return;
    }
    this.inFlight.shift();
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
      this.scheduler.share(sequence);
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
    this.scheduler.grow(sequence);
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

  private answers(result: SequenceResult, sent: StepSequence): boolean {
    if (result.id !== sent.id || result.generation !== sent.generation) return false;
    if (result.failure) return true;
    const counted =
      result.tokens.length === (sent.sampling ? 1 + sent.sampling.extraRows : 0) &&
      result.scores.length === sent.targets.length + (sent.topLogprobs === undefined ? 0 : result.tokens.length);
    return counted && result.tokens.every((id) => id < this.options.vocabulary);
  }
}
