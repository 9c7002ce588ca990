// Runs sequences on one replica: schedule a step, send it, commit its result. When an epoch ends, it hands them back.
import { EventEmitter } from "node:events";
import { traitsOf } from "../../shared/devices.js";
import { RingletError } from "../../shared/errors.js";
import { oneLine } from "../../shared/format.js";
import type { StepResult } from "../../shared/generated/node_service.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import type { Tail } from "../../shared/model/tail.js";
import { answers } from "../../shared/wire/step.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { Outage } from "../ring/outage.js";
import { hasAdapter, hopsOf, type Plan } from "../ring/plan.js";
import type { Ring } from "../ring/ring.js";
import { Admission, type Line, type Load } from "./admission.js";
import { exposuresTo } from "./crash-record.js";
import { type DraftModel, ModelDrafter } from "./drafts/model-drafter.js";
import type { Isolation } from "./isolation.js";
import type { Job } from "./job.js";
import { Passes } from "./passes.js";
import { PromptPacer } from "./prompt-pacer.js";
import { type Batch, DRAFT_WINDOW, NO_RING, Scheduler, type SchedulerOptions } from "./scheduler.js";
import type { Sequence } from "./sequence.js";

/** Scheduling and encoding steps gives the event loop back after this long. */
const MAX_PUMP_MS = 20;

/** An encoder's requests are small, and some clients send one for each chunk of a document, all at once. */
const PASS_REQUESTS_PER_QUEUED = 32;

export interface EngineOptions extends SchedulerOptions {
  readonly clock: Clock;
  readonly isolation: Isolation;
  readonly vocabulary: number;
  /** Absent: every job goes through the KV pool. */
  readonly spec?: ModelSpec;
  /** The model's second pool at a plan's context, if it has one. */
  readonly tailAt?: (contextTokens: number) => Tail | undefined;
  /** Default: what suits the plan. */
  readonly chunkTokens?: number;
  /** Whether a ring of one node is sent its next step early. Default: true. */
  readonly runAhead?: boolean;
  readonly draftModel?: DraftModel;
}

/** A GPU needs long chunks to be busy. On CPUs short ones cost little, and fill a pipeline sooner. */
function chunkTokensFor(plan: Plan): number {
  const { stages, stepLimits } = plan;
  const allGpus = stages.every(({ node }) => traitsOf(node.device).kernels === "gpu");
  if (allGpus) return stepLimits.stepTokens - stepLimits.logitRows;
  return hopsOf(plan).length === 1 ? 128 : 64;
}

interface EngineEvents {
  /** It can take sequences. */
  up: [];
  /** It has let go of these, which were all that it had. They start again from their tokens. */
  interrupted: [sequences: Sequence[], outage: Outage];
  /** A step has returned with tokens for the sequence, which it has yet to accept. */
  tokens: [sequence: Sequence];
  /** The sequence is complete or has failed, and is to be removed. */
  ended: [sequence: Sequence, error?: unknown];
  /** The sequence has filled this replica's context, and is to be removed. */
  outgrown: [sequence: Sequence];
  /** The sequence's next mask is known. It may have moved to another replica meanwhile. */
  unmasked: [sequence: Sequence];
}

export class Engine extends EventEmitter<EngineEvents> {
  readonly admission: Admission;
  readonly passes: Passes;
  private readonly scheduler: Scheduler;
  private lastWasPasses = false;
  private readonly pacer: PromptPacer;
  private readonly drafter: ModelDrafter | undefined;
  /** The step in flight that was sent with none before it, if it is of one decoding sequence. */
  private loneStep: Batch | undefined;
  private readonly sequences = new Map<number, Sequence>();
  private inFlight: Batch[] = [];
  /** When the oldest step in flight began to have the ring's time. */
  private oldestSinceMs = 0;
  /** Time spent in `pump` since it last ran in a turn of the event loop of its own. */
  private pumpedMs = 0;
  private cancelPump: CancelTimer | undefined;

  constructor(
    readonly ring: Ring,
    line: Line,
    private readonly options: EngineOptions,
  ) {
    super();
    this.admission = new Admission(line);
    this.passes = new Passes(line, options.spec);
    this.scheduler = new Scheduler(this.admission, options);
    this.pacer = new PromptPacer(options.clock, () => this.pump());
    const { draftModel, clock, vocabulary } = options;
    this.drafter = draftModel && new ModelDrafter(draftModel, clock, () => this.pumpSoon(), vocabulary);
    // Ahead of other listeners, so that whoever hears that the ring is live can submit to it.
    ring.prependListener("live", (plan) => this.onLive(plan));
    ring.on("down", (outage) => this.onDown(outage));
    ring.on("result", (result) => this.onResult(result));
  }

  get load(): Load {
    const { load } = this.admission;
    return { ...load, running: load.running + this.passes.running, waiting: load.waiting + this.passes.waiting };
  }

  get contextTokens(): number {
    return this.ring.current?.contextTokens ?? Infinity;
  }

  /** As `Admission.hasRoom`. */
  hasRoom(jobs: readonly Job[], maxQueued: number): boolean {
    return (
      (jobs.length === 0 || this.passes.requests <= PASS_REQUESTS_PER_QUEUED * maxQueued) &&
      this.admission.hasRoom(jobs, maxQueued)
    );
  }

  canRun(sequence: Sequence): boolean {
    return sequence.fitsIn(this.contextTokens) && hasAdapter(this.ring.current, sequence.job.adapter);
  }

  has(sequence: Sequence): boolean {
    return this.sequences.has(sequence.id);
  }

  /** Only while the ring is live. */
  add(sequences: readonly Sequence[]): void {
    for (const sequence of sequences) {
      sequence.contextTokens = this.contextTokens;
      this.sequences.set(sequence.id, sequence);
    }
    this.admission.add(sequences.filter((sequence) => !this.passes.offer(sequence)));
    this.pumpSoon();
  }

  remove(sequence: Sequence): void {
    if (!this.sequences.delete(sequence.id)) return;
    if (!this.passes.remove(sequence)) this.admission.remove(sequence);
    this.pumpSoon();
  }

  /** Deferred, so that sequences which arrive together share a step. */
  pumpSoon(): void {
    this.cancelPump ??= this.options.clock.after(0, () => {
      this.cancelPump = undefined;
      this.pumpedMs = 0;
      this.pump();
    });
  }

  close(): void {
    this.cancelPump?.();
    this.pacer.reset(0);
    this.drafter?.stop();
    this.options.isolation.release(this);
  }

  private pump(): void {
    const { clock, isolation, runAhead = true } = this.options;
    const hasSuspect = [...this.sequences.values()].some(({ crashes }) => crashes.suspectedOfKilling);
    if (!isolation.permits(this, hasSuspect, () => this.pumpSoon())) return;
    while (!this.awaitsGuesses() && this.inFlight.length < this.depth) {
      if (this.pumpedMs > MAX_PUMP_MS) {
        this.pumpSoon();
        return;
      }
      const startedMs = clock.nowMs();
      const batch = this.schedule();
      if (batch.sequences.length > 0) this.send(batch);
      this.pumpedMs += clock.nowMs() - startedMs;
      if (batch.sequences.length === 0) return;
    }
    if (runAhead && this.passes.size === 0 && this.scheduler.capacity.depth === 1 && this.inFlight.length === 1) {
      const batch = this.scheduler.scheduleAhead(this.inFlight[0]);
      if (batch.sequences.length > 0) this.send(batch);
    }
  }

  /** The only sequence, once it is past its prompt. A ring that has more is busy enough without a draft model. */
  private get loneStream(): Sequence | undefined {
    const [only] = this.admission.running;
    return this.sequences.size === 1 && only?.state !== "prefilling" ? only : undefined;
  }

  private awaitsGuesses(): boolean {
    return this.drafter?.review(this.loneStream, this.ring.current, this.inFlight.length) ?? false;
  }

  /** Passes do not wait for each other's results, so one more step keeps the first node busy while results travel. */
  private get depth(): number {
    const { depth } = this.scheduler.capacity;
    return depth > 0 && this.admission.running.length + this.admission.waiting.size === 0 ? depth + 1 : depth;
  }

  /** Steps of passes and of the KV pool take turns. Beside streams, passes rest as long prompts do. */
  private schedule(): Batch {
    const { admission, passes, scheduler, pacer } = this;
    const ofPasses = (): Batch => {
      const streaming = admission.running.some(({ state }) => state !== "prefilling");
      const sequences = streaming && pacer.resting ? [] : passes.take(scheduler.capacity.stepLimits);
      return { sequences, delaysStreams: streaming };
    };
    const ofPool = (): Batch => scheduler.schedule(pacer.resting);
    if (passes.size === 0) return ofPool();
    if (passes.hasSuspect) return ofPasses();
    if ([...admission.running, ...admission.waiting].some(({ crashes }) => crashes.suspect)) return ofPool();
    const [first, second] = this.lastWasPasses ? [ofPool, ofPasses] : [ofPasses, ofPool];
    const batch = first();
    if (batch.sequences.length === 0) return second();
    this.lastWasPasses = first === ofPasses;
    return batch;
  }

  private send(batch: Batch): void {
    if (this.inFlight.push(batch) === 1) {
      this.oldestSinceMs = this.options.clock.nowMs();
      this.loneStep =
        this.drafter && this.loneStream && batch.sequences[0].tokens.length <= DRAFT_WINDOW ? batch : undefined;
    }
    if (batch.delaysStreams) this.pacer.sent();
    this.ring.send(batch.sequences);
  }

  private onLive(plan: Plan): void {
    const { pages, pageTokens, stepLimits } = plan;
    const depth = hopsOf(plan).length;
    this.pacer.reset(depth);
    this.scheduler.reset({
      pages,
      pageTokens,
      stepLimits,
      tail: this.options.tailAt?.(plan.contextTokens),
      depth,
      chunkTokens: this.options.chunkTokens ?? chunkTokensFor(plan),
      idleChunkTokens: this.options.chunkTokens ?? stepLimits.stepTokens,
    });
    this.emit("up");
  }

  private onDown(outage: Outage): void {
    const { isolation } = this.options;
    const sent = outage.fault ? this.inFlight.flatMap((batch) => batch.sequences) : [];
    for (const [id, exposure] of exposuresTo(outage, sent, isolation.isHeldBy(this))) {
      this.sequences.get(id)?.crashes.add(exposure);
    }
    isolation.release(this);
    this.inFlight = [];
    this.scheduler.reset(NO_RING);
    const sequences = [...this.sequences.values()];
    for (const sequence of sequences) this.remove(sequence);
    this.emit("interrupted", sequences, outage);
  }

  private onResult({ sequences: results }: StepResult): void {
    const { sequences: sent, delaysStreams } = this.inFlight[0];
    if (!answers(results, sent, this.options.vocabulary)) {
      this.ring.reject("its result does not answer the step that was sent");
      return;
    }
    const nowMs = this.options.clock.nowMs();
    if (this.inFlight.shift() === this.loneStep)
      this.drafter?.noteStep(sent[0].tokens.length, nowMs - this.oldestSinceMs);
    if (delaysStreams) this.pacer.returned(nowMs - this.oldestSinceMs);
    this.oldestSinceMs = nowMs;
    for (const [index, result] of results.entries()) {
      const sequence = this.sequences.get(result.id);
      if (sequence?.generation !== result.generation) continue;
      if (result.failure) {
        const message = `The model failed on this request: ${oneLine(result.failure.slice(0, 200))}.`;
        this.emit("ended", sequence, new RingletError("failed", message, { code: "non_finite_output" }));
        continue;
      }
      if (result.tokens.length > 0) this.emit("tokens", sequence);
      const complete = sequence.accept(sent[index], result);
      if (!sent[index].pass) this.admission.caches.share(sequence);
      if (complete) this.emit("ended", sequence);
      else this.goOn(sequence);
    }
    this.pump();
  }

  /** A constrained sequence sits out until its next mask is known; the others do not wait for it. */
  private goOn(sequence: Sequence): void {
    if (sequence.fitsIn(this.contextTokens)) this.admission.grow(sequence);
    else this.emit("outgrown", sequence);
    sequence.takeMasking()?.then(
      () => this.emit("unmasked", sequence),
      (error) => this.emit("ended", sequence, error),
    );
  }
}
