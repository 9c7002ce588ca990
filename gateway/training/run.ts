// One adapter in training. The gateway keeps its last saved state and the batches since, so that after any change to
// the ring it can give the nodes that state and replay those batches.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { codeOf, invalid, messageOf, RingletError } from "../../shared/errors.js";
import { allFinite, bytesOf } from "../../shared/floats.js";
import { quote } from "../../shared/format.js";
import { checkExample, type Example, learnedIn, longestExample } from "../../shared/training/examples.js";
import { type RunView, STATE_FILE } from "../../shared/training/views.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { ServedModel } from "../models/served-model.js";
import { LossCurve } from "./loss-curve.js";
import { NOT_FINITE, notFinite, RingTrainers } from "./ring-trainers.js";
import { type AdapterShape, RunState } from "./run-state.js";
import { untilItsTurn } from "./turn.js";

/** With no call for this long, the nodes' memory is freed. */
const PAUSE_AFTER_MS = 120_000;
/** Bounds the work that a fault costs, for a caller that never saves. */
const SAVE_EVERY_MS = 120_000;
/** A failure may come before the news of the node's loss that caused it. */
const RETRY_AFTER_MS = 500;
const MAX_ATTEMPTS = 6;

export interface RunSettings extends AdapterShape {
  readonly name: string;
  /** The tokens in its largest micro-batch. */
  readonly tokens: number;
  /** The steps that it has taken already, and those that it is to take in all. */
  readonly step: number;
  readonly steps?: number;
}

export interface RunOptions {
  readonly clock: Clock;
  readonly recoveryTimeoutMs: number;
}

interface Batch {
  readonly examples: readonly Example[];
  readonly learningRate: number;
}

/** Trying again cannot help. */
function isFinal(error: unknown): boolean {
  return (
    codeOf(error) === NOT_FINITE ||
    (error instanceof RingletError && ["invalid", "exhausted", "unsupported"].includes(error.kind))
  );
}

export class TrainingRun {
  readonly id = randomUUID();
  /** How often a caller has asked for it. */
  calls = 0;
  private savedStep: number;
  private savedAtMs: number;
  private sinceSaved: Batch[] = [];
  private files: Record<string, Buffer> | undefined;
  private trainers: RingTrainers | undefined;
  private readonly curve = new LossCurve();
  private readonly oneAtATime = pLimit(1);
  private readonly closed = new AbortController();
  private cancelPause: CancelTimer | undefined;
  private releaseClaim: (() => void) | undefined;

  constructor(
    readonly base: ServedModel,
    readonly settings: RunSettings,
    private saved: RunState,
    private readonly options: RunOptions,
  ) {
    this.savedStep = settings.step;
    this.savedAtMs = options.clock.nowMs();
  }

  get step(): number {
    return this.savedStep + this.sinceSaved.length;
  }

  get isBusy(): boolean {
    return this.oneAtATime.activeCount > 0;
  }

  get view(): RunView {
    const { name, steps } = this.settings;
    const state = this.releaseClaim ? "training" : "paused";
    return { name, model: this.base.name, state, step: this.step, steps, losses: this.curve.points };
  }

  /** Has the nodes start their trainers, so that what they refuse is known. Returns the devices that they lend. */
  prepare(signal: AbortSignal): Promise<string[]> {
    return this.onRing(signal, async ({ plan }) => plan.stages.map(({ node }) => node.device));
  }

  /** The loss of a batch. With a learning rate, one optimiser step follows. */
  async take(examples: readonly Example[], learningRate: number | undefined, signal: AbortSignal): Promise<number> {
    const { checkpoint, text } = this.base;
    for (const example of examples)
      checkExample(example, text.vocabulary, longestExample(checkpoint.spec, text.contextTokens));
    const useful = examples.filter((example) => learnedIn(example) > 0);
    if (useful.length === 0) throw invalid("the batch has no target to learn");
    if (learningRate === undefined) return this.onRing(signal, (trainers) => trainers.loss(useful, false));
    return this.onRing(signal, async (trainers) => {
      if (this.options.clock.nowMs() - this.savedAtMs > SAVE_EVERY_MS) await this.saveFrom(trainers);
      const loss = await trainers.learn(useful, this.step + 1, learningRate);
      this.sinceSaved.push({ examples: useful, learningRate });
      this.curve.add(this.step, loss);
      return loss;
    });
  }

  /** Brings the state from the nodes. The files stay as they are until this is called again. */
  async save(signal: AbortSignal): Promise<Record<string, Buffer>> {
    if (this.sinceSaved.length > 0) await this.onRing(signal, (trainers) => this.saveFrom(trainers));
    this.files = { [STATE_FILE]: bytesOf(this.saved.values), ...this.saved.peftFiles() };
    return this.files;
  }

  file(name: string): Buffer {
    if (this.files && Object.hasOwn(this.files, name)) return this.files[name];
    throw invalid(`the run has no file ${quote(name)}; /train/save makes and lists them`, { param: "file" });
  }

  /** Puts back a piece of a state file, before the first step. */
  restore(start: number, data: Uint8Array): void {
    const state = bytesOf(this.saved.values);
    if (this.step !== this.settings.step || this.isBusy)
      throw invalid("a run's state can be written only before its first step");
    if (start + data.length > state.length)
      throw invalid(`the run's state has ${state.length} bytes`, { param: "start" });
    this.trainers?.close();
    state.set(data, start);
  }

  close(): void {
    this.closed.abort(new RingletError("not_found", "the training run was ended"));
    this.leaveRing();
  }

  private async saveFrom(trainers: RingTrainers): Promise<void> {
    if (this.sinceSaved.length === 0) return;
    const state = new RunState(this.base.checkpoint, this.settings);
    await trainers.readInto(state);
    if (!state.layers.every(allFinite)) throw notFinite("adapter");
    this.saved = state;
    this.savedStep = this.step;
    this.savedAtMs = this.options.clock.nowMs();
    this.sinceSaved = [];
  }

  private onRing<T>(given: AbortSignal, action: (trainers: RingTrainers) => Promise<T>): Promise<T> {
    return this.oneAtATime(async () => {
      const signal = AbortSignal.any([given, this.closed.signal]);
      signal.throwIfAborted();
      const abort = (): void => this.trainers?.close();
      signal.addEventListener("abort", abort);
      this.cancelPause?.();
      this.releaseClaim ??= this.base.deployment.claimForTraining();
      try {
        return await this.untilDone(signal, action);
      } finally {
        signal.removeEventListener("abort", abort);
        if (!this.closed.signal.aborted)
          this.cancelPause = this.options.clock.after(PAUSE_AFTER_MS, () => void this.pause());
      }
    });
  }

  private async untilDone<T>(signal: AbortSignal, action: (trainers: RingTrainers) => Promise<T>): Promise<T> {
    const { deployment } = this.base;
    for (let attempt = 1; ; attempt++) {
      await untilItsTurn(this.base.deployment, this.options, signal);
      try {
        return await deployment.runTrainingStep(async () => {
          const trainers = this.trainers?.isOpen ? this.trainers : await this.startTrainers();
          const result = await action(trainers);
          // The model is about to be swapped out. If this fails, the batches are still there to replay.
          if (deployment.usage.yielding) await this.saveFrom(trainers).catch(() => {});
          return result;
        });
      } catch (error) {
        // The trainers may hold part of a batch's gradients.
        this.trainers?.close();
        signal.throwIfAborted();
        if (isFinal(error)) throw error;
        if (attempt === MAX_ATTEMPTS) {
          throw new RingletError("failed", `training failed ${attempt} times in a row. Last: ${messageOf(error)}`, {
            code: "training_failed",
          });
        }
        await sleep(RETRY_AFTER_MS * attempt);
      }
    }
  }

  private async startTrainers(): Promise<RingTrainers> {
    // Routing breaks ties in favour of the first replica, so training on the last delays requests least.
    const ring = this.base.deployment.rings.findLast(({ isLive }) => isLive);
    if (!ring?.current) throw new RingletError("unavailable", "the ring went down");
    const trainers = new RingTrainers(ring, ring.current, randomUUID());
    this.trainers = trainers;
    await trainers.open(this.settings, this.saved);
    for (const [index, { examples, learningRate }] of this.sinceSaved.entries()) {
      await trainers.learn(examples, this.savedStep + index + 1, learningRate);
    }
    return trainers;
  }

  private pause(): Promise<void> {
    return this.oneAtATime(async () => {
      // If this fails, the batches are still there to replay.
      if (this.trainers?.isOpen) await this.saveFrom(this.trainers).catch(() => {});
      this.leaveRing();
    });
  }

  private leaveRing(): void {
    this.cancelPause?.();
    this.trainers?.close();
    this.releaseClaim?.();
    this.releaseClaim = undefined;
  }
}
